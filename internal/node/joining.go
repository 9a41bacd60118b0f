//go:build linux

package node

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
)

// Address is where other machines would now reach the node.
func Address(c Config) netip.Addr {
	address, _ := c.address()
	return address
}

// ForgetRange has a node that is down ask for a pod range at its next start, as a new Node must.
func ForgetRange(c Config) error {
	if err := os.Remove(c.rangeFile()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
