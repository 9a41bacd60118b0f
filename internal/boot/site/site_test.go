package site

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

const whole = `version: 1
interface: eth0
pool: 192.0.2.100-192.0.2.199
machines:
- {mac: "52:54:00:00:00:0A", address: 192.0.2.20, name: First}
records: {api: self, "*.apps": [192.0.2.21, 192.0.2.22]}
balance:
- {port: 6443, to: [first, "192.0.2.21:7443"]}
`

func place(text string) (*Site, error) {
	s, err := Parse("boot.yaml", []byte(text))
	if err == nil {
		_, err = s.Place([]netip.Prefix{netip.MustParsePrefix("192.0.2.10/24")})
	}
	return s, err
}

func TestFlagsSayWhatTheFileDoes(t *testing.T) {
	fromFile, err := place(whole)
	if err != nil {
		t.Fatal(err)
	}
	fromFlags := New()
	for _, given := range [][2]string{
		{"interface", "eth0"}, {"pool", "192.0.2.100-192.0.2.199"}, {"reserve", "52-54-00-00-00-0a=192.0.2.20,first"},
		{"record", "api"}, {"record", "*.apps=192.0.2.21,192.0.2.22"}, {"balance", "6443=first,192.0.2.21:7443"},
	} {
		for _, flag := range Flags() {
			if flag.Name == given[0] {
				if err := flag.Set(fromFlags, given[1]); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
	for _, s := range []*Site{fromFile, fromFlags} {
		s.local, s.Balance[0].origin = nil, ""
	}
	if !reflect.DeepEqual(fromFile, fromFlags) {
		t.Errorf("the file gives\n%+v\nand the flags\n%+v", fromFile, fromFlags)
	}
}

func TestMistakesHaveTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "boot.yaml:1: it is empty",
		"version: 2\nlater: true":               "boot.yaml:1: it has version 2",
		whole + "pool: 192.0.2.1":               `boot.yaml:9: mapping key "pool" already defined`,
		whole + "router: 10.0.0.1":              "boot.yaml:9: 10.0.0.1 is outside 192.0.2.0/24",
		whole + "router: 192.0.2.20":            "boot.yaml:5: 192.0.2.20 is reserved for a machine",
		whole + "- {port: 53, to: a}":           "boot.yaml:9: port 53 is the server's own",
		whole + "- {port: 80, to: 192.0.2.10}":  "boot.yaml:9: port 80 would send connections back",
		"version: 1\nrecords:\n  *.apps: self":  "boot.yaml:3: a name that starts with * needs quotes",
		"version: 1\npool: 10.0.0.0-10.255.0.0": "boot.yaml:2: a pool may have at most 4096",
		"version: 1\nmachines: [{mac: '52:54:00', address: 192.0.2.9}]": `boot.yaml:2: "52:54:00" is not a MAC address`,
	} {
		if _, err := place(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(whole)
	f.Add("version: 1\nmachines: &a [*a]\nbalance: [{}]")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := place(text); err != nil && !strings.HasPrefix(err.Error(), "boot.yaml:") {
			t.Errorf("the error has no place: %v", err)
		}
	})
}
