package joining

import (
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/portcheck"
)

// machine is this server's end of a port check.
func (d *Door) machine(r *http.Request) (portcheck.Machine, error) {
	if _, err := d.grant(r); err != nil || d.LocalNode == "" {
		return portcheck.Machine{}, err
	}
	node, _ := core.Node.Get(d.Source, "", d.LocalNode)
	return portcheck.Machine{Name: d.LocalNode, Address: mesh.AddressOf(node), Firewall: portcheck.HostFirewall()}, nil
}

func (d *Door) checkPorts(r *http.Request) (none portcheck.Findings, _ error) {
	server, err := d.machine(r)
	if err != nil {
		return none, err
	}
	asked, err := body[portcheck.Request](r)
	if err != nil {
		return none, err
	}
	if err := asked.Validate(); err != nil {
		return none, apierrors.NewBadRequest(err.Error())
	}
	return portcheck.Answer(r.Context(), server, asked)
}
