package member

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/atomicfile"
	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/pki"
)

var (
	// ErrUnfinished means that a join ended before the cluster had answered.
	ErrUnfinished = errors.New("its join was cut short")
	// ErrRemoved means that the cluster no longer knows the node.
	ErrRemoved = errors.New("the node was deleted from the cluster, which revoked its identity")
)

// Files are where a node keeps its identity, and where it shows it to tools.
type Files struct{ Identity, Kubeconfig string }

// record is one file, so that a crash cannot leave a certificate without its key.
type record struct {
	// Pending is the key of a join that has no answer yet.
	Pending pki.Pair `json:"pending,omitzero"`
	Key     string   `json:"key,omitempty"`
	enrol.Certificates
	// Servers begins with the address that was joined.
	Servers []string `json:"servers"`
	Removed bool     `json:"removed,omitempty"`
}

func (f Files) read() (kept record, _ error) {
	data, err := os.ReadFile(f.Identity)
	if errors.Is(err, fs.ErrNotExist) {
		return kept, ErrUnfinished
	} else if err != nil {
		return kept, err
	}
	if err := json.Unmarshal(data, &kept); err != nil {
		// The library's words may quote the key.
		return record{}, f.damaged(errors.New("it is not the JSON that wherry wrote"))
	}
	return kept, nil
}

func (f Files) damaged(cause error) error {
	return fmt.Errorf("the node's identity in %s is damaged: %w. Delete that file and the Node, and join again", f.Identity, cause)
}

func (f Files) write(kept record) error {
	data, err := json.MarshalIndent(kept, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(f.Identity, append(data, '\n'), 0o600)
}

func (f Files) writeKubeconfig(kept record, server string) error {
	return client.WriteKubeconfig(f.Kubeconfig, &rest.Config{Host: "https://" + server, TLSClientConfig: rest.TLSClientConfig{
		ServerName: enrol.ServerName, CAData: []byte(kept.Certificate), CertData: []byte(kept.Client), KeyData: []byte(kept.Key),
	}})
}
