package site

import (
	"fmt"
	"strings"
)

// Flag is a setting as the command line gives it. It replaces a single value of the file, and adds to a list.
type Flag struct {
	Name, Usage string
	// Switch means that it takes no value.
	Switch bool

	set func(*Site, value) error
}

func (f Flag) Set(s *Site, text string) error { return f.set(s, value{text, "--" + f.Name}) }

func Flags() []Flag {
	return []Flag{
		{Name: "interface", set: (*Site).setInterface, Usage: "the `name` of the one network interface to serve on"},
		{Name: "pool", set: (*Site).setPool, Usage: "lease the addresses `FIRST-LAST` to any machine"},
		{Name: "reserve", set: reserve, Usage: "keep an address for a machine, as `MAC=ADDRESS[,NAME]` (repeatable)"},
		{Name: "router", set: (*Site).setRouter, Usage: "the machines' gateway: an `address`, or none (default: this host's, if it is on that interface)"},
		{Name: "lease-time", set: (*Site).setLeaseTime, Usage: "the `time` that a lease lasts (default 1h)"},
		{Name: "domain", set: (*Site).setDomain, Usage: "the `domain` of machines and records (default " + DefaultDomain + ")"},
		{Name: "record", set: record, Usage: "answer for `NAME[=ADDRESS,...]`, such as api or *.apps; with no address, this server's (repeatable)"},
		{Name: "forwarder", set: (*Site).addForwarder, Usage: "the `address` of a name server for other names (repeatable; default: this host's)"},
		{Name: "no-dns", set: (*Site).setNoDNS, Switch: true, Usage: "serve no DNS, and tell machines to ask the forwarders"},
		{Name: "balance", set: balance, Usage: "spread connections, as `PORT=MACHINE[:PORT],...` (repeatable)"},
		{Name: "port", set: (*Site).setPort, Usage: fmt.Sprintf("the `port` for HTTPS (default %d)", DefaultPort)},
	}
}

// parts splits at commas and equals signs. It returns at least one.
func (v value) parts() (parts []value) {
	for part := range strings.SplitSeq(strings.ReplaceAll(v.text, "=", ","), ",") {
		parts = append(parts, value{strings.TrimSpace(part), v.origin})
	}
	return parts
}

func reserve(s *Site, v value) error {
	parts := v.parts()
	if len(parts) < 2 || len(parts) > 3 {
		return v.isNot("MAC=ADDRESS or MAC=ADDRESS,NAME")
	}
	return s.addMachine(parts[0], parts[1], append(parts, value{})[2])
}

func record(s *Site, v value) error {
	parts := v.parts()
	if len(parts) == 1 {
		parts = append(parts, value{self, v.origin})
	}
	return s.addRecord(parts[0], parts[1:])
}

func balance(s *Site, v value) error {
	parts := v.parts()
	return s.addFrontend(parts[0], parts[1:], value{})
}
