// Package ignite reads Ignition configs, and writes the ones that get them onto a machine.
package ignite

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/coreos/go-semver/semver"
	spec "github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/wherry-io/wherry/internal/printable"
)

const (
	maxSize = 16 << 20
	// maxNesting is far more than the specification has use for.
	maxNesting  = 32
	maxProblems = 10
	// leastVersion is the first with gzip and HTTP headers. Ignition has read it since 2.3.
	leastVersion = "3.1.0"
)

// Config is a valid Ignition config.
type Config struct {
	// Text is what machines get: the file, as UTF-8 with no BOM.
	Text []byte
	// Warnings do not stop Ignition.
	Warnings []string

	version semver.Version
	parsed  types.Config
}

// ReadText returns a config's bytes as Ignition can read them.
func ReadText(from io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if err == nil && len(text) > maxSize {
		err = errors.New("it is larger than the 16 MiB that a config may be")
	}
	return text, err
}

// Read checks a config as Ignition would. Errors and warnings start with the name.
func Read(name string, from io.Reader) (Config, error) {
	text, err := ReadText(from)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", name, err)
	}
	c := Config{Text: text}
	if c.version, err = versionOf(name, text); err != nil {
		return Config{}, err
	}
	if types.MaxVersion.LessThan(c.version) {
		c.Warnings = []string{fmt.Sprintf("%s: wherry checks specs up to %s, and passes this one, %s, on unchecked", name, types.MaxVersion, c.version)}
		_ = json.Unmarshal(text, &c.parsed) // what fits is enough for advice
		return c, nil
	}
	parsed, report, err := spec.ParseCompatibleVersion(text)
	c.parsed = parsed
	var problems []error
	for _, entry := range report.Entries {
		where := name
		if start := entry.Marker.StartP; start != nil {
			where += fmt.Sprintf(":%d:%d", start.Line, start.Column)
		}
		said := where + ": " + brief(strings.TrimPrefix(entry.Context.String()+": ", "$: ")+entry.Message)
		if entry.Kind.IsFatal() && len(problems) < maxProblems {
			problems = append(problems, errors.New(said))
		} else if len(c.Warnings) < maxProblems {
			c.Warnings = append(c.Warnings, said)
		}
	}
	if err != nil && len(problems) == 0 {
		return Config{}, fmt.Errorf("%s: spec %s: %w", name, brief(c.version.String()), err)
	}
	return c, errors.Join(problems...)
}

// versionOf also tells apart the files that people take for a config.
func versionOf(name string, text []byte) (semver.Version, error) {
	var head struct {
		Ignition struct{ Version string }
		Variant  string
	}
	err := json.Unmarshal(text, &head)
	syntax, broken := errors.AsType[*json.SyntaxError](err)
	trimmed := bytes.TrimSpace(text)
	version, unreadable := semver.NewVersion(head.Ignition.Version)
	var problem string
	switch {
	case len(trimmed) == 0:
		problem = "it is empty"
	case head.Variant != "" && head.Ignition.Version == "", broken && regexp.MustCompile(`(?m)^variant:`).Match(text):
		problem = "it is a Butane file: turn it into Ignition's JSON with `butane --strict` first"
	case bytes.HasPrefix(trimmed, []byte("#cloud-config")):
		problem = "it is for cloud-init, and not an Ignition config"
	case bytes.HasPrefix(text, []byte("\x1f\x8b")):
		problem = "it is gzipped: give the JSON itself"
	case broken:
		before := text[:syntax.Offset]
		name += fmt.Sprintf(":%d:%d", bytes.Count(before, []byte("\n"))+1, max(1, len(before)-bytes.LastIndexByte(before, '\n')-1))
		problem = "it is not JSON, as an Ignition config is: " + syntax.Error()
	case head.Ignition.Version == "":
		problem = `it is not an Ignition config: it lacks a version, such as {"ignition": {"version": "3.2.0"}}`
	case unreadable != nil:
		problem = fmt.Sprintf("ignition.version is %.40q, where a version such as 3.2.0 belongs", head.Ignition.Version)
	case version.Major != 3:
		problem = fmt.Sprintf("it is of spec %d.%d, and only spec 3 is supported; ign-converter translates spec 2", version.Major, version.Minor)
	case nesting(text) > maxNesting:
		problem = fmt.Sprintf("it is nested more than %d deep", maxNesting)
	default:
		return *version, nil
	}
	return semver.Version{}, fmt.Errorf("%s: %s", name, problem)
}

func nesting(valid []byte) (deepest int) {
	depth := 0
	for decoder := json.NewDecoder(bytes.NewReader(valid)); ; deepest = max(deepest, depth) {
		switch token, err := decoder.Token(); {
		case err != nil:
			return deepest
		case token == json.Delim('{') || token == json.Delim('['):
			depth++
		case token == json.Delim('}') || token == json.Delim(']'):
			depth--
		}
	}
}

// stubVersion asks no more of Ignition than the config does, unless the stub itself needs more.
func (c Config) stubVersion() string {
	if c.version.Minor == 0 {
		return leastVersion
	}
	return c.version.String()
}

// brief makes text that may hold a stranger's bytes short, and safe for a terminal.
func brief(text string) string { return printable.Line(fmt.Sprintf("%.300s", text)) }
