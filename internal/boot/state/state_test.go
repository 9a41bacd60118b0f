package state

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func TestANewerFolderIsRefusedUntouched(t *testing.T) {
	path := t.TempDir()
	if err := write(filepath.Join(path, formatFile), header{format + 1}); err != nil {
		t.Fatal(err)
	}
	_, err := Make(path)
	if entries, _ := os.ReadDir(path); err == nil || !strings.Contains(err.Error(), "use a newer wherry") || len(entries) != 1 {
		t.Errorf("got %v, and %v", err, entries)
	}
}

// Terraform makes the stubs of several machines at once.
func TestStubsThatAreMadeAtOnceAgree(t *testing.T) {
	path := filepath.Join(t.TempDir(), "boot")
	var got [8]string
	var making sync.WaitGroup
	for i := range got {
		making.Go(func() {
			dir, err := Make(path)
			if err != nil {
				t.Error(err)
				return
			}
			authority, badAuthority := dir.Authority()
			file, err := dir.Publish("a.ign", []byte("{}"), "", "192.0.2.10:8443")
			if err != nil || badAuthority != nil {
				t.Error(err, badAuthority)
				return
			}
			got[i] = file.Token + string(authority.PEM())
		})
	}
	making.Wait()
	for _, one := range got {
		if one != got[0] {
			t.Fatal("the tokens or the authorities differ")
		}
	}
}
