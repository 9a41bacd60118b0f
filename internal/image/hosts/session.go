package hosts

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// The kinds of failure that an error may wrap.
var (
	ErrDenied      = errors.New("access denied")
	ErrNotFound    = errors.New("no such image")
	ErrUnreachable = errors.New("the registry cannot be reached")
)

// Session reads from the repository of one image. All that is asked for by digest is checked against it.
type Session struct {
	target name.Reference
	puller *remote.Puller
}

func open(source string, auth authn.Authenticator, connections http.RoundTripper, insecure bool) (*Session, error) {
	var options []name.Option
	if insecure || isLoopback((&url.URL{Host: hostOf(source)}).Hostname()) {
		options = append(options, name.Insecure)
	}
	target, err := name.ParseReference(source, options...)
	if err != nil {
		return nil, err
	}
	if !insecure {
		connections = encryptedOrLocal{connections}
	}
	puller, err := remote.NewPuller(remote.WithAuth(auth), remote.WithUserAgent("wherry"), remote.WithTransport(connections))
	return &Session{target, puller}, err
}

// Top returns the manifest, or the index, that the image's name stands for.
func (s *Session) Top(ctx context.Context) ([]byte, error) {
	top, err := s.puller.Get(ctx, s.target)
	if err != nil {
		return nil, ifMissing(err, "check the name and the tag")
	}
	return top.Manifest, nil
}

func (s *Session) Manifest(ctx context.Context, digest string) ([]byte, error) {
	found, err := s.puller.Get(ctx, s.target.Context().Digest(digest))
	if err != nil {
		return nil, err
	}
	return found.Manifest, nil
}

func (s *Session) Blob(ctx context.Context, digest string) (io.ReadCloser, error) {
	blob, err := s.puller.Layer(ctx, s.target.Context().Digest(digest))
	if err != nil {
		return nil, err
	}
	return blob.Compressed()
}

// BlobSize downloads nothing.
func (s *Session) BlobSize(ctx context.Context, digest string) (int64, error) {
	blob, err := s.puller.Layer(ctx, s.target.Context().Digest(digest))
	if err != nil {
		return 0, err
	}
	return blob.Size()
}

// Tags lists the repository's tags, and asks for no further page once it has enough.
func (s *Session) Tags(ctx context.Context, enough int) (tags []string, _ error) {
	pages, err := s.puller.Lister(ctx, s.target.Context())
	for err == nil && len(tags) < enough && pages.HasNext() {
		var page *remote.Tags
		if page, err = pages.Next(ctx); err == nil {
			tags = append(tags, page.Tags...)
		}
	}
	return tags, ifMissing(err, "check the repository's name")
}

func ifMissing(err error, advice string) error {
	if answer, ok := errors.AsType[*transport.Error](err); ok && answer.StatusCode == http.StatusNotFound {
		return fmt.Errorf("%w in the registry: %s", ErrNotFound, advice)
	}
	return err
}

func explain(err error, auth authn.Authenticator, discreet bool) error {
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return errors.New("the registry's certificate is signed by an unknown authority: name that as its caFile under node.registries")
	}
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		switch status := answer.StatusCode; {
		case status != http.StatusUnauthorized && status != http.StatusForbidden:
			if discreet && len(answer.Errors) == 0 {
				return fmt.Errorf("the registry answered %d %s", status, http.StatusText(status))
			}
			return err
		case auth == authn.Anonymous:
			return fmt.Errorf("%w: the image needs credentials, or does not exist (%s)", ErrDenied, said(answer))
		default:
			return fmt.Errorf("%w: the registry refuses these credentials, or the image does not exist (%s)", ErrDenied, said(answer))
		}
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return fmt.Errorf("%w: %w", ErrUnreachable, failure)
	}
	return err
}

// said returns a registry's own words, without the request and the details meant for programs.
func said(answer *transport.Error) string {
	if len(answer.Errors) > 0 && answer.Errors[0].Message != "" {
		return answer.Errors[0].Message
	}
	return http.StatusText(answer.StatusCode)
}
