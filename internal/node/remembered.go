//go:build linux

package node

import "net/netip"

// RememberedRange is the part of the pod network that a node was given. It is unset if the node never asked for one.
func RememberedRange(c Config) netip.Prefix {
	c.AskForRange = true
	if part, known := c.podRange(); known {
		return part
	}
	return netip.Prefix{}
}

// RememberRange has a node that takes the place of another start with that one's part.
func RememberRange(c Config, part netip.Prefix) error { return c.rememberRange(part) }
