package cli_test

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/wherry-io/wherry/internal/testhost"
)

// TestBootScripts runs real DHCP clients and servers, and Ignition, on the far side of a veth pair.
func TestBootScripts(t *testing.T) {
	testhost.Require(t)
	params := scripts(t, filepath.Join("testdata", "boot"))
	ignite, err := filepath.Abs(filepath.Join(params.Dir, "ignite"))
	if err != nil {
		t.Fatal(err)
	}
	setup := params.Setup
	params.Setup = func(env *testscript.Env) error {
		env.Setenv("IGNITE", ignite)
		return setup(env)
	}
	// bulky FILE BYTES writes FILE.ign, a config of about that size which gzip cannot shrink to fit user data. It puts FILE.blob at /etc/blob.
	params.Cmds["bulky"] = func(ts *testscript.TestScript, _ bool, args []string) {
		size, err := strconv.Atoi(args[1])
		ts.Check(err)
		blob := make([]byte, size*3/4)
		_, _ = rand.Read(blob)
		ts.Check(os.WriteFile(ts.MkAbs(args[0]+".blob"), blob, 0o600))
		ts.Check(os.WriteFile(ts.MkAbs(args[0]+".ign"), fmt.Appendf(nil,
			`{"ignition": {"version": "3.2.0"}, "storage": {"files": [{"path": "/etc/blob", "contents": {"source": "data:;base64,%s"}}]}}`,
			base64.StdEncoding.EncodeToString(blob)), 0o600))
	}
	testscript.RunT(serial{t}, params)
}
