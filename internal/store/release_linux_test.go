package store

import (
	"bytes"
	"fmt"
	"os"
	"testing"
)

func bytesDirtied(t *testing.T) (count int) {
	counters, err := os.ReadFile("/proc/self/io")
	check(t, err)
	_, rest, _ := bytes.Cut(counters, []byte("\nwrite_bytes:"))
	_, err = fmt.Sscan(string(rest), &count)
	check(t, err)
	return count
}

func TestASmallCommitDirtiesLittleOfTheDisk(t *testing.T) {
	const commits = 100
	_, p := journaling(t, storePath(t))
	before := bytesDirtied(t)
	for i := range commits {
		p.set("ns/lease", fmt.Sprint(i))
	}
	if each := (bytesDirtied(t) - before) / commits; each > 4*os.Getpagesize() {
		t.Errorf("each dirties %d bytes", each)
	}
}
