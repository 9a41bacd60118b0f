package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/distribution/reference"
	imagev1 "github.com/openshift/api/image/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/image/describe"
	"github.com/wherry-io/wherry/internal/image/hosts"
	"github.com/wherry-io/wherry/internal/image/pullsecret"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

const (
	// importTime leaves room to store the outcome, in the 34 s that the server gives a create.
	importTime      = 25 * time.Second
	parallelImports = 8
	maxListedTags   = 10_000
	maxMessage      = 500
)

// finder looks up the images of one ImageStreamImport.
type finder struct {
	stream  *imagev1.ImageStream
	hosts   hosts.Table
	secrets []corev1.Secret
	loaded  func(name string) (*imagev1.Image, error)
}

func (s *Server) newFinder(ctx context.Context, stream *imagev1.ImageStream) (f finder, err error) {
	f = finder{stream: stream, loaded: s.Sources.Loaded}
	if f.hosts, err = hosts.Read(s.Sources.Registries()); err == nil {
		f.secrets, err = s.pullSecrets(ctx)
	}
	return f, err
}

func (f finder) findAll(ctx context.Context, spec imagev1.ImageStreamImportSpec) (status imagev1.ImageStreamImportStatus) {
	ctx, cancel := context.WithTimeout(ctx, importTime)
	defer cancel()
	status.Images = f.findEach(ctx, spec.Images)
	if spec.Repository != nil {
		status.Repository = f.findRepository(ctx, *spec.Repository)
	}
	return status
}

func (f finder) findEach(ctx context.Context, wanted []imagev1.ImageImportSpec) []imagev1.ImageImportStatus {
	found := make([]imagev1.ImageImportStatus, len(wanted))
	var group errgroup.Group
	group.SetLimit(parallelImports)
	for i, spec := range wanted {
		group.Go(func() error {
			found[i] = f.find(ctx, spec)
			return nil
		})
	}
	_ = group.Wait() // each failure is in its own status
	return found
}

func (f finder) findRepository(ctx context.Context, spec imagev1.RepositoryImportSpec) *imagev1.RepositoryImportStatus {
	var tags []string
	name, err := reference.ParseDockerRef(spec.From.Name)
	if err == nil {
		err = f.ask(ctx, name, spec.ImportPolicy, func(from *hosts.Session) (err error) {
			tags, err = from.Tags(ctx, maxListedTags)
			return err
		})
	}
	if err != nil {
		return &imagev1.RepositoryImportStatus{Status: statusOf(spec.From.Name, err)}
	}
	tags = slices.DeleteFunc(tags, func(tag string) bool { return openshift.ImageTagName(tag) != nil })
	slices.Sort(tags)
	tags = slices.Compact(tags)
	if i := slices.Index(tags, imagev1.DefaultImageTag); i >= 0 {
		tags = slices.Insert(slices.Delete(tags, i, i+1), 0, imagev1.DefaultImageTag)
	}
	wanted := make([]imagev1.ImageImportSpec, min(len(tags), openshift.MaxImportedImages))
	for i := range wanted {
		wanted[i] = streams.FromRepository(spec, tags[i])
	}
	return &imagev1.RepositoryImportStatus{Status: statusOf(spec.From.Name, nil), Images: f.findEach(ctx, wanted), AdditionalTags: tags[len(wanted):]}
}

func (f finder) find(ctx context.Context, spec imagev1.ImageImportSpec) (found imagev1.ImageImportStatus) {
	var images []*imagev1.Image
	name, err := reference.ParseDockerRef(spec.From.Name)
	if tagged, isTagged := name.(reference.Tagged); isTagged {
		found.Tag = tagged.Tag()
		if f.loaded != nil {
			found.Image, err = f.loaded(name.String())
		}
	}
	if found.Image == nil && err == nil {
		err = f.ask(ctx, name, spec.ImportPolicy, func(from *hosts.Session) (err error) {
			images, err = fetch(ctx, from, name.Name(), spec.ImportPolicy.ImportMode)
			return err
		})
	}
	if found.Status = statusOf(spec.From.Name, err); err != nil {
		found.Image = nil
	} else if len(images) > 0 {
		found.Image = images[0]
		for _, part := range images[1:] {
			found.Manifests = append(found.Manifests, *part)
		}
	}
	return found
}

func (f finder) ask(ctx context.Context, name reference.Named, policy imagev1.TagImportPolicy, attempt func(*hosts.Session) error) error {
	if reference.Domain(name) == streams.RegistryHost {
		return errors.New("it is in the cluster's own registry: take it from its stream, with oc tag NAMESPACE/STREAM:TAG")
	}
	err := f.hosts.Try(ctx, hosts.Request{
		Name: name.String(), Credentials: pullsecret.Among(name, f.secrets), Insecure: streams.Insecure(f.stream, policy), Discreet: true, Silence: importTime,
	}, attempt)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: it did not answer within %s", hosts.ErrUnreachable, importTime)
	}
	return err
}

func fetch(ctx context.Context, from *hosts.Session, repository string, mode imagev1.ImportModeType) ([]*imagev1.Image, error) {
	content := describe.Content{
		Manifest: func(digest string) ([]byte, error) { return from.Manifest(ctx, digest) },
		Blob:     func(digest string) (io.ReadCloser, error) { return from.Blob(ctx, digest) },
	}
	top, err := from.Top(ctx)
	if err != nil {
		return nil, err
	}
	manifest, err := describe.Parse(top)
	if err != nil {
		return nil, err
	}
	if manifest.IsIndex() && mode != imagev1.ImportModePreserveOriginal {
		digest, err := manifest.For(runtime.GOARCH)
		if err != nil {
			return nil, err
		}
		if manifest, err = content.Part(digest); err != nil {
			return nil, err
		}
	}
	return manifest.Images(repository, content)
}

func statusOf(name string, err error) metav1.Status {
	if err == nil {
		return metav1.Status{Status: metav1.StatusSuccess}
	}
	status := metav1.Status{Status: metav1.StatusFailure, Reason: metav1.StatusReasonInternalError, Code: http.StatusInternalServerError}
	switch {
	case errors.Is(err, hosts.ErrNotFound):
		status.Reason, status.Code = metav1.StatusReasonNotFound, http.StatusNotFound
	case errors.Is(err, hosts.ErrDenied):
		status.Reason, status.Code = metav1.StatusReasonUnauthorized, http.StatusUnauthorized
	case errors.Is(err, hosts.ErrUnreachable):
		status.Reason, status.Code = metav1.StatusReasonServiceUnavailable, http.StatusServiceUnavailable
	}
	// Some of it is a registry's words, and oc prints it as it is.
	status.Message = fmt.Sprintf("%s: %.*s", name, maxMessage, strings.Join(strings.FieldsFunc(err.Error(), func(r rune) bool { return !unicode.IsPrint(r) }), " "))
	return status
}
