package site

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/wherry-io/wherry/internal/config"
)

const version = 1

// Parse reads a file strictly. Each error starts with its name and a line.
func Parse(name string, text []byte) (*Site, error) {
	root, err := onlyDocument(name, text)
	if err != nil {
		return nil, err
	}
	if err := root.checkVersion(); err != nil {
		return nil, err
	}
	s := New()
	single := func(set func(value) error) func(node) error { return func(n node) error { return n.scalar(set) } }
	return s, root.fields(readers{
		"version":    func(node) error { return nil },
		"interface":  single(s.setInterface),
		"domain":     single(s.setDomain),
		"port":       single(s.setPort),
		"pool":       single(s.setPool),
		"router":     single(s.setRouter),
		"leaseTime":  single(s.setLeaseTime),
		"noDNS":      single(s.setNoDNS),
		"forwarders": func(n node) error { return n.each(single(s.addForwarder)) },
		"machines":   func(n node) error { return n.each(s.readMachine) },
		"records":    func(n node) error { return n.pairs(s.readRecord) },
		"balance":    func(n node) error { return n.each(s.readFrontend) },
	})
}

func (s *Site) readMachine(n node) error {
	mac, address, name := n.blank(), n.blank(), n.blank()
	if err := n.fields(readers{"mac": into(&mac), "address": into(&address), "name": into(&name)}); err != nil {
		return err
	}
	if mac.text == "" || address.text == "" {
		return n.blank().errorf("a machine needs a mac and an address")
	}
	return s.addMachine(mac, address, name)
}

func (s *Site) readRecord(name value, n node) error {
	var addresses []value
	if err := intoList(&addresses)(n); err != nil {
		return err
	}
	return s.addRecord(name, addresses)
}

func (s *Site) readFrontend(n node) error {
	var to []value
	port, check := n.blank(), n.blank()
	if err := n.fields(readers{"port": into(&port), "to": intoList(&to), "check": into(&check)}); err != nil {
		return err
	}
	return s.addFrontend(port, to, check)
}

func onlyDocument(name string, text []byte) (node, error) {
	documents, err := config.Documents(name, text)
	switch star := regexp.MustCompile(`(?m)^ *\*\.`).FindIndex(text); {
	case err != nil && star != nil:
		return node{}, fmt.Errorf(`%s:%d: a name that starts with * needs quotes, as in "*.apps"`, name, bytes.Count(text[:star[0]], []byte("\n"))+1)
	case err != nil:
		return node{}, err
	case len(documents) == 0:
		return node{}, fmt.Errorf(`%s:1: it is empty, and must at least say "version: %d"`, name, version)
	case len(documents) > 1:
		return node{}, fmt.Errorf("%s:%d: a second document starts here, and the file may hold one", name, documents[1].Line)
	}
	return node{documents[0], name}, nil
}

// node is a part of the file. Reading never goes deeper than the settings do, so aliases cannot run away.
type node struct {
	*yaml.Node
	file string
}

type readers map[string]func(node) error

func (n node) at(other *yaml.Node) node {
	if other.Alias != nil {
		other = other.Alias
	}
	return node{other, n.file}
}

func (n node) empty() bool { return n.Tag == "!!null" }

func (n node) blank() value { return value{origin: fmt.Sprintf("%s:%d", n.file, n.Line)} }

// checkVersion comes first, since a later version may have other settings.
func (n node) checkVersion() error {
	given := n.blank()
	err := n.pairs(func(key value, content node) error {
		if key.text != "version" {
			return nil
		}
		return into(&given)(content)
	})
	switch number, _ := strconv.Atoi(given.text); {
	case err != nil || number == version:
		return err
	case number > version:
		return given.errorf("it has version %d, and this wherry reads up to %d", number, version)
	}
	return given.errorf(`it must say "version: %d"`, version)
}

func (n node) scalar(read func(value) error) error {
	v := n.blank()
	if n.Kind != yaml.ScalarNode || n.empty() {
		return v.errorf("a single value belongs here")
	}
	v.text = n.Value
	return read(v)
}

// each takes a single item for a list of one.
func (n node) each(read func(node) error) error {
	if n.empty() {
		return nil
	} else if n.Kind != yaml.SequenceNode {
		return read(n)
	}
	if len(n.Content) > maxPool {
		return n.blank().errorf("a list may have at most %d items", maxPool)
	}
	for _, item := range n.Content {
		if err := read(n.at(item)); err != nil {
			return err
		}
	}
	return nil
}

func (n node) pairs(read func(key value, content node) error) error {
	if n.Kind != yaml.MappingNode && !n.empty() {
		return n.blank().errorf("names with values belong here, as in \"name: value\"")
	}
	if len(n.Content) > 2*maxPool {
		return n.blank().errorf("there may be at most %d names here", maxPool)
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if err := n.at(pair[0]).scalar(func(key value) error { return read(key, n.at(pair[1])) }); err != nil {
			return err
		}
	}
	return nil
}

func (n node) fields(known readers) error {
	return n.pairs(func(key value, content node) error {
		if read := known[key.text]; read != nil {
			return read(content)
		}
		return key.errorf("there is no setting %.80q here, only %s", key.text, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
	})
}

func into(target *value) func(node) error {
	return func(n node) error {
		return n.scalar(func(v value) error {
			*target = v
			return nil
		})
	}
}

func intoList(target *[]value) func(node) error {
	return func(n node) error {
		return n.each(func(item node) error {
			*target = append(*target, value{})
			return into(&(*target)[len(*target)-1])(item)
		})
	}
}
