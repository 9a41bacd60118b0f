// Package member is a node's place in a cluster: who it is, and how it reaches the servers.
package member

import (
	"crypto/tls"
	"crypto/x509"

	"k8s.io/client-go/rest"
)

// Link is what a node needs from its cluster, whether the server shares its process or is far away.
type Link struct {
	// API acts as the node.
	API *rest.Config
	// Marker may set any label or taint of the Node. Only a server's own node has one.
	Marker *rest.Config
	// Serving gives the certificate of the node's port, whose callers have theirs from ClientCAs.
	Serving   func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	ClientCAs *x509.CertPool
	// Exposed opens that port to other machines. Without it, the port is a free one on loopback.
	Exposed bool
	// Started, if set, is called once the port is open, and Services and names answer.
	Started func()
}
