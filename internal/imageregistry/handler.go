//go:build linux

package imageregistry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"cuelabs.dev/go/oci/ociregistry"
	"cuelabs.dev/go/oci/ociregistry/ociserver"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/wherry-io/wherry/internal/image/describe"
)

type userKey struct{}

func userOf(ctx context.Context) authenticationv1.UserInfo {
	return ctx.Value(userKey{}).(authenticationv1.UserInfo)
}

// refusal is an error of one of the protocol's kinds, in words of our own.
func refusal(kind ociregistry.Error, format string, args ...any) error {
	return ociregistry.NewError(fmt.Sprintf(format, args...), kind.Code(), nil)
}

// newHandler lets nobody past who has no token. Each method of the registry then asks what they may do.
func newHandler(r *registry) http.Handler {
	var protocol http.Handler
	protocol = ociserver.New(r, &ociserver.Options{
		DisableReferrersAPI: true, // clients then keep signatures under tags
		WriteError: func(w http.ResponseWriter, request *http.Request, err error) {
			// The protocol has a mount that cannot be made start an upload.
			if request.Method == http.MethodPost && request.URL.Query().Has("mount") {
				upload := request.Clone(request.Context())
				upload.URL.RawQuery = ""
				protocol.ServeHTTP(w, upload)
				return
			}
			_ = ociregistry.WriteError(w, err) // the client has gone
		},
	})
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		connection := http.NewResponseController(w)
		if request.ContentLength != 0 {
			// The server reads a body that nobody has asked for.
			_ = connection.SetReadDeadline(time.Now().Add(silence))
		}
		w = patientAnswer{w, connection}
		w.Header().Set("Docker-Distribution-API-Version", "registry/2.0")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		who, err := r.cluster.authenticate(request.Context(), tokenOf(request))
		if errors.Is(err, ociregistry.ErrUnauthorized) {
			w.Header().Set("WWW-Authenticate", `Basic realm="wherry"`)
		}
		request.Body = patientBody{request.Body, connection}
		// The library reads a manifest into memory, and a blob never.
		if parts := strings.Split(request.URL.Path, "/"); len(parts) > 2 && parts[len(parts)-2] == "manifests" {
			request.Body = http.MaxBytesReader(w, request.Body, describe.MaxDocument)
			if err == nil && request.ContentLength > describe.MaxDocument {
				err = refusal(ociregistry.ErrManifestInvalid, "the manifest is larger than %d MiB", describe.MaxDocument>>20)
			}
		}
		if err != nil {
			_ = ociregistry.WriteError(w, err) // the client has gone
			return
		}
		protocol.ServeHTTP(w, request.WithContext(context.WithValue(request.Context(), userKey{}, who)))
	})
}

// tokenOf takes a password for a token, whatever the user's name.
func tokenOf(request *http.Request) string {
	if _, password, given := request.BasicAuth(); given {
		return password
	}
	if token, given := strings.CutPrefix(request.Header.Get("Authorization"), "Bearer "); given {
		return token
	}
	return ""
}

// patientBody waits for a slow client, but not for a silent one.
type patientBody struct {
	io.ReadCloser
	connection *http.ResponseController
}

func (b patientBody) Read(p []byte) (int, error) {
	if err := b.connection.SetReadDeadline(time.Now().Add(silence)); err != nil {
		return 0, err
	}
	return b.ReadCloser.Read(p)
}

// patientAnswer gives up on a client that has stopped reading.
type patientAnswer struct {
	http.ResponseWriter
	connection *http.ResponseController
}

func (a patientAnswer) Write(p []byte) (int, error) {
	if err := a.connection.SetWriteDeadline(time.Now().Add(silence)); err != nil {
		return 0, err
	}
	defer func() { _ = a.connection.SetWriteDeadline(time.Time{}) }() // it would outlast the request
	return a.ResponseWriter.Write(p)
}
