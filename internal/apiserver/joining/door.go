// Package joining lets machines become nodes, renews their certificates, and shuts out those whose Node is deleted.
//
// It answers at once and on any server, where a CertificateSigningRequest would wait for the leader,
// could not claim a name, and could not be made with a certificate that has expired.
package joining

import (
	"context"
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// answerLimit bounds a request, from its body to the write.
const answerLimit = 30 * time.Second

type Config struct {
	Authority *pki.Authority
	Cluster   enrol.Cluster
	// LocalNode names the node that runs in this process, if there is one.
	LocalNode string
	// Client may do anything.
	Client *client.Client
	Source *live.Source
	// Read asks the store.
	Read func(ctx context.Context, k kind.Kind, namespace, name string) (view.Object, error)
}

// Door stands before the API.
type Door struct {
	Config
	routes *http.ServeMux
	open   openRequests
}

func New(config Config) *Door {
	d := &Door{Config: config, routes: http.NewServeMux()}
	d.routes.Handle("GET "+enrol.AuthorityRoute, answering(d.authority))
	d.routes.Handle("GET "+enrol.JoinRoute, answering(d.describe))
	d.routes.Handle("POST "+enrol.JoinRoute, answering(d.join))
	d.routes.Handle("DELETE "+enrol.JoinRoute, answering(d.withdraw))
	d.routes.Handle("GET "+enrol.PortsRoute, answering(d.machine))
	d.routes.Handle("POST "+enrol.PortsRoute, answering(d.checkPorts))
	d.routes.Handle("POST "+enrol.RenewRoute, answering(d.renew))
	config.Source.Subscribe(core.Node.Resource(), d.open.endRevoked)
	return d
}

// Before serves the door's own routes, and lets a joined node through to api only while it is one.
func (d *Door) Before(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, enrol.Routes) {
			d.routes.ServeHTTP(w, r)
		} else if name, joined := claimedNode(peer(r)); joined {
			d.serveNode(w, r, name, api)
		} else {
			api.ServeHTTP(w, r)
		}
	})
}

func answering[T any](handle func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), answerLimit)
		defer cancel()
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(answerLimit)) // a request from this process has none
		r = r.WithContext(ctx)
		r.Body = http.MaxBytesReader(w, r.Body, enrol.LargestMessage)
		if answer, err := handle(r); err != nil {
			refuse(w, err)
		} else {
			responsewriters.WriteRawJSON(http.StatusOK, answer, w)
		}
	})
}

func body[T any](r *http.Request) (asked T, _ error) {
	if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
		return asked, apierrors.NewBadRequest(fmt.Sprintf("the request is not JSON of at most %d KiB: %v", enrol.LargestMessage>>10, err))
	}
	return asked, nil
}

func refuse(w http.ResponseWriter, err error) {
	status := responsewriters.ErrorToAPIStatus(err)
	responsewriters.WriteRawJSON(int(status.Code), status, w)
}

// refusal keeps a reason's code, for the node to act on.
func refusal(code int32, why reason.Reason) error {
	err := apierrors.NewGenericServerResponse(int(code), "", core.Node.Resource().GroupResource(), "", "", 0, false)
	err.ErrStatus.Message = why.Message()
	err.ErrStatus.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: metav1.CauseType(why.Code())}}}
	return err
}

// stored returns nil for an object that does not exist.
func stored[T view.Object](ctx context.Context, d *Door, k *kind.Of[T], namespace, name string) (obj T, _ error) {
	found, err := d.Read(ctx, k, namespace, name)
	if apierrors.IsNotFound(err) {
		return obj, nil
	} else if err != nil {
		return obj, err
	}
	return found.(T), nil
}

// peer is a certificate whose key the caller has. Nobody has vouched for the rest of it yet.
func peer(r *http.Request) *x509.Certificate {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil
	}
	return r.TLS.PeerCertificates[0]
}

func claimedNode(certificate *x509.Certificate) (name string, joined bool) {
	if certificate == nil || !slices.Contains(certificate.Subject.Organization, authz.JoinedNodes) {
		return "", false
	}
	return strings.TrimPrefix(certificate.Subject.CommonName, authz.NodeUserPrefix), true
}

func isNodeName(name string) bool {
	return len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) == 0
}

func (d *Door) authority(*http.Request) (enrol.Authority, error) {
	return enrol.Authority{Certificate: string(d.Authority.PEM())}, nil
}

func (d *Door) grant(r *http.Request) (enrol.Grant, error) {
	shown, ok := enrol.ParseBearer(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	if !ok {
		return enrol.Grant{}, apierrors.NewUnauthorized("joining takes a token from `wherry token create`")
	}
	secret, err := stored(r.Context(), d, core.Secret, metav1.NamespaceSystem, enrol.SecretName(shown.ID))
	if err != nil {
		return enrol.Grant{}, err
	}
	grant, why := enrol.Check(shown, secret, time.Now())
	if why != nil {
		return grant, refusal(http.StatusUnauthorized, why)
	}
	return grant, nil
}

func (d *Door) describe(r *http.Request) (enrol.Cluster, error) {
	_, err := d.grant(r)
	if err == nil && !d.Cluster.PodCIDR.IsValid() {
		err = apierrors.NewBadRequest("this control plane has no address at which pods could reach it, and so takes no nodes: start it with --listen 0.0.0.0:6443")
	}
	return d.Cluster, err
}

func (d *Door) join(r *http.Request) (none enrol.Certificates, _ error) {
	grant, err := d.grant(r)
	if err != nil {
		return none, err
	}
	asked, err := body[enrol.Request](r)
	if err != nil {
		return none, err
	}
	key := peer(r)
	if key == nil || key.PublicKeyAlgorithm != x509.ECDSA || !isNodeName(asked.Node) {
		return none, apierrors.NewBadRequest("joining takes a node's name, and a client certificate with an ECDSA key")
	}
	existing, err := stored(r.Context(), d, core.Node, "", asked.Node)
	if err != nil {
		return none, err
	}
	node, why := enrol.Admit(asked, grant, enrol.Pin(key), existing)
	if node != nil {
		if _, err := d.Client.Write(r.Context(), core.Node.Create(node)); apierrors.IsAlreadyExists(err) {
			why = enrol.NameTaken{Node: asked.Node}
		} else if err != nil {
			return none, err
		}
	}
	if why != nil {
		return none, refusal(http.StatusForbidden, why)
	}
	klog.InfoS("A node has joined", "node", asked.Node, "from", r.RemoteAddr, "tokenID", grant.ID)
	return d.certify(asked.Node, key)
}

// withdraw deletes the Node of a join that has failed. It takes a token too, with which the machine could as well join anew.
func (d *Door) withdraw(r *http.Request) (none struct{}, _ error) {
	if _, err := d.grant(r); err != nil {
		return none, err
	}
	node, err := d.returning(r)
	if err == nil {
		_, err = d.Client.Write(r.Context(), core.Node.Delete(node))
	}
	return none, err
}

func (d *Door) renew(r *http.Request) (enrol.Certificates, error) {
	node, err := d.returning(r)
	if err != nil {
		return enrol.Certificates{}, err
	}
	return d.certify(node.Name, peer(r))
}

// returning is the Node of a caller whose certificate is ours and was good once. Its dates add nothing: the Node is bound to its key.
func (d *Door) returning(r *http.Request) (*corev1.Node, error) {
	certificate := peer(r)
	name, joined := claimedNode(certificate)
	if !joined || certificate.CheckSignatureFrom(d.Authority.Certificate) != nil {
		return nil, apierrors.NewUnauthorized("this takes a certificate that this cluster gave to a joined node")
	}
	return d.boundNode(r.Context(), name, enrol.Pin(certificate))
}

func (d *Door) boundNode(ctx context.Context, name, pin string) (node *corev1.Node, err error) {
	if isNodeName(name) {
		if node, err = stored(ctx, d, core.Node, "", name); err != nil {
			return nil, err
		}
	}
	if why := enrol.Holds(name, pin, node); why != nil {
		return nil, refusal(http.StatusUnauthorized, why)
	}
	return node, nil
}

func (d *Door) certify(name string, proven *x509.Certificate) (enrol.Certificates, error) {
	key, _ := proven.PublicKey.(*ecdsa.PublicKey)
	client, badClient := d.Authority.ClientFor(key, authz.NodeUserPrefix+name, user.NodesGroup, authz.WherryNodes, authz.JoinedNodes)
	serving, badServing := d.Authority.ServerFor(key, authz.NodeUserPrefix+name, enrol.AgentHost(name))
	return enrol.Certificates{
		Authority: enrol.Authority{Certificate: string(d.Authority.PEM())}, Client: string(client), Serving: string(serving),
	}, errors.Join(badClient, badServing)
}
