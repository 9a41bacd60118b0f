package image

import (
	"bytes"
	"io"
	"testing"
)

func FuzzScanArchive(f *testing.F) {
	layout := newLayout(f)
	f.Add(layout.archive(layout.index()))
	f.Fuzz(func(t *testing.T, data []byte) {
		a, err := scanArchive(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
		if err != nil {
			return
		}
		for name := range a.links {
			a.file(name) // links may form a ring
		}
		for name := range a.files {
			if content, err := io.ReadAll(a.file(name)); err != nil || !bytes.Contains(data, content) {
				t.Errorf("%q holds %d bytes that are not in the archive (%v)", name, len(content), err)
			}
		}
	})
}
