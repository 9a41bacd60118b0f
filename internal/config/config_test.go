package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func read(t *testing.T, text string) (File, string, error) {
	path := filepath.Join(t.TempDir(), "wherry.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := Read(path)
	return file, filepath.Dir(path), err
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "version: 1\nscheduler:\n  configFile: s.yaml\n"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00"
	for _, text := range []string{clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), "---\n# none\n---\n" + clean + "---\n", utf16} {
		if file, dir, err := read(t, text); err != nil || file.Scheduler.ConfigFile != filepath.Join(dir, "s.yaml") {
			t.Errorf("%q gave %+v, %v", text, file, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"version: 1\napiServer:\n  auditlog: x\n":                      `wherry.yaml:3: there is no setting "auditlog" here: did you mean "auditLog"?`,
		"version: 1\nscheduler: fast\n":                                "wherry.yaml:2: found !!str `fast` where settings belong",
		"version: 1\nnode: {reserved: 1Gi}":                            "where names with values belong",
		"version: 1\nnode: {reserved: {memory: 1GB}}":                  `node.reserved has "1GB" for memory`,
		"version: 1\nnode: {evictBelow: {memory: 1Gi}}":                `node.evictBelow has "memory", and takes memory.available`,
		"version: 1\nnode: {registries: {'https://a.test': {}}}":       `is no host`,
		"version: 1\nnode: {registries: {a.test: {mirrors: [cache]}}}": `bad mirror of a.test`,
		"# to come\n":                                        "it is empty",
		"version: '1'\n":                                     "where a number belongs",
		"version: 1\ncontrollers: {only: a}\n":               "where a list belongs",
		"version: 1\nscheduler:\n\tconfigFile: x\n":          "line 3 is indented with a tab",
		"version:\u00a01\nscheduler: {}\n":                   "line 1 has a no-break space",
		"```yaml\nversion: 1\n```\n":                         "line 1 is a Markdown fence",
		"scheduler: {}\n":                                    `must say "version: 1"`,
		"version: 1\napiServer: {reviewVersion: v2}":         "must be v1beta1 or v1",
		"version: 2\nlater: true\n":                          "has version 2",
		"version: 1\n---\nversion: 1\n":                      "more than one document",
		"version: 1\ncontrollers: {only: [a], disable: [b]}": "keep one",
		strings.Repeat("#", maxSize+1):                       "larger than",
	} {
		if _, _, err := read(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gave %v, want %q", text, err, want)
		}
	}
}
