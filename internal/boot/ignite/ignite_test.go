package ignite

import (
	"bytes"
	"crypto/ed25519"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

const least = `{"ignition": {"version": "3.0.0"}}`

func TestWhatIsNoConfigIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   "it is empty",
		"variant: fcos\nversion: 1.5.0":      "it is a Butane file",
		"#cloud-config\n":                    "it is for cloud-init",
		"{\n\"ignition\": {,}}":              "in.ign:2:14: it is not JSON",
		`{"ignition": {"version": "2.2.0"}}`: "only spec 3 is supported",
		`{"ignition": {"version": "3.2.0"}, "storage": {"files": [{"path": "relative"}]}}`:                   "path not absolute",
		`{"ignition": {"version": "3.2.0"}, "a": ` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + "}": "nested more than",
		strings.Repeat(" ", maxSize+1): "larger than the 16 MiB",
	} {
		if _, err := Read("in.ign", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50q gave %v, want %q", text, err, want)
		}
	}
}

func TestMachinesGetNoByteOrderMark(t *testing.T) {
	for _, text := range []string{"\ufeff" + least, "\xff\xfe" + strings.Join(strings.Split(least, ""), "\x00") + "\x00"} {
		if c, err := Read("in.ign", strings.NewReader(text)); err != nil || string(c.Text) != least {
			t.Errorf("%q gave %q, %v", text, c.Text, err)
		}
	}
}

func TestLimitsAreCountedAsEachPlatformDoes(t *testing.T) {
	for name, most := range map[string]int{"aws": 16384, "nutanix": 24000, "openstack": 49149, "azure": 65535} {
		p, err := FindPlatform(name)
		if err != nil || p.Check(make([]byte, most)) != nil || p.Check(make([]byte, most+1)) == nil {
			t.Errorf("the limit of %s is not %d bytes (%v)", name, most, err)
		}
	}
}

func TestANodeConfigIsValidAndKeepsTheTokenOutOfItsUnit(t *testing.T) {
	public, _, _ := ed25519.GenerateKey(nil)
	key, _ := ssh.NewPublicKey(public)
	keys, err := ParseKeys("id.pub", slices.Repeat(ssh.MarshalAuthorizedKey(key), 2))
	if err != nil {
		t.Fatal(err)
	}
	token := "abcdef.sesame0123456789." + strings.Repeat("0", 64)
	if _, err := ParseJoin([]string{"wherry join https://192.0.2.11:6443 --token " + token[:60]}); err == nil || strings.Contains(err.Error(), "sesame") {
		t.Errorf("a token that was cut short gives %v", err)
	}
	join, err := ParseJoin([]string{"sudo wherry join https://192.0.2.11:6443 \\\r\n --token=" + token + " -d --label 'a=$b c'\r\n"})
	if err != nil {
		t.Fatal(err)
	}
	binary := Remote{URL: "https://192.0.2.10:8443/w", Token: "t", SHA512: strings.Repeat("0", 128), Authority: []byte("ca")}
	c, err := Read("node.ign", bytes.NewReader(Node{Join: join, Binary: binary, Program: "/opt/bin/wherry", SSHKeys: keys}.Config()))
	if err != nil || len(c.Warnings) > 0 || len(c.parsed.Passwd.Users[0].SSHAuthorizedKeys) != 1 {
		t.Fatalf("%v, %v in %s", err, c.Warnings, c.Text)
	}
	const want = `ExecStart=/opt/bin/wherry join https://192.0.2.11:6443 --label "a=$$b c" --token-file ` + tokenFile
	if unit := *c.parsed.Systemd.Units[0].Contents; !strings.Contains(unit, want) || strings.Contains(unit, "sesame") {
		t.Error(unit)
	}
}

// A config that is read gives stubs that are configs too.
func FuzzRead(f *testing.F) {
	f.Add(least)
	f.Add(`{"ignition": {"version": "3.9.0"}, "storage": 1}`)
	f.Add(`{"ignition": {"version": "3.3.0"}, "kernelArguments": {"shouldExist": ["ip=192.0.2.1"]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Read("in.ign", strings.NewReader(text))
		if err != nil {
			return
		}
		none, _ := FindPlatform("none")
		stub, _ := c.Inline(none)
		if _, err := Read("stub.ign", bytes.NewReader(stub)); err != nil || strings.Contains(c.NetworkWarning(true), "\x1b") {
			t.Errorf("%v, %q", err, c.NetworkWarning(true))
		}
	})
}

func FuzzParseJoin(f *testing.F) {
	f.Add(`wherry join https://a:1 --token "b c" --token`)
	f.Add(`join https://a:1 --token=b 'open`)
	f.Fuzz(func(t *testing.T, line string) {
		join, err := ParseJoin([]string{line})
		if err == nil && (join.token == "" || slices.ContainsFunc(join.Arguments, func(word string) bool { return word == "--token" || strings.HasPrefix(word, "--token=") })) {
			t.Errorf("got %+v", join)
		}
	})
}
