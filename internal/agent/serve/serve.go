// Package serve is the node's HTTPS port, to which the API server sends logs, exec, attach and
// port-forward. Its routes are the kubelet's.
package serve

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/wherry-io/wherry/internal/client"
)

// Pod is what the port needs to know of a pod on the node.
type Pod struct {
	Status *corev1.PodStatus
	// Sandbox is the ID of the one that is ready, if one is.
	Sandbox string
	Log     func(container string, attempt int32) (path string)
}

// Server serves one node's port.
type Server struct {
	Node string
	// API is asked who a caller is, and what it may do.
	API       *client.Client
	Runtime   cri.RuntimeServiceClient
	Find      func(namespace, name string) (Pod, bool)
	Usage     http.HandlerFunc
	Serving   func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	ClientCAs *x509.CertPool
}

// Serve answers on listener until ctx ends.
func (s Server) Serve(ctx context.Context, listener net.Listener) error {
	routes := http.NewServeMux()
	routes.Handle("GET /containerLogs/{namespace}/{pod}/{container}", s.route(s.logs))
	routes.Handle("GET /metrics/resource", s.Usage)
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		routes.Handle(method+" /exec/{namespace}/{pod}/{container}", s.route(s.exec))
		routes.Handle(method+" /attach/{namespace}/{pod}/{container}", s.route(s.attach))
		routes.Handle(method+" /portForward/{namespace}/{pod}", s.route(s.portForward))
	}
	server := &http.Server{
		Handler: s.guarded(routes), ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 90 * time.Second,
		BaseContext: func(net.Listener) context.Context { return ctx },
		TLSConfig: &tls.Config{
			GetCertificate: s.Serving, MinVersion: tls.VersionTLS12,
			ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: s.ClientCAs,
		},
		// All that it would log is handshakes that were refused, which anyone can cause.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// refusal is an error with the status to answer it with.
type refusal struct {
	error
	code int
}

func refuse(code int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), code}
}

// route finds the pod for a handler, which returns an error only before it has begun to answer.
func (s Server) route(handle func(http.ResponseWriter, *http.Request, Pod) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pod, found := s.Find(r.PathValue("namespace"), r.PathValue("pod"))
		if !found {
			http.Error(w, fmt.Sprintf("pod %q does not exist", r.PathValue("pod")), http.StatusNotFound)
			return
		}
		if err := handle(w, r, pod); err != nil {
			answerWith(w, err)
		}
	})
}

func answerWith(w http.ResponseWriter, err error) {
	code := http.StatusInternalServerError
	if refused, ok := errors.AsType[refusal](err); ok {
		code = refused.code
	}
	http.Error(w, err.Error(), code)
}

func container(r *http.Request, pod Pod) (corev1.ContainerStatus, bool) {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if status.Name == r.PathValue("container") {
			return status, true
		}
	}
	return corev1.ContainerStatus{}, false
}

func runtimeID(status corev1.ContainerStatus) string {
	_, id, _ := strings.Cut(status.ContainerID, "://")
	return id
}
