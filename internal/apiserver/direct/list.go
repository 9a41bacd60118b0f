package direct

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/wherry-io/wherry/internal/quickjson"
	"github.com/wherry-io/wherry/internal/store"
)

// list has the library answer with an empty list, and puts the items that the store has rendered into that.
func (r *route) list(req *http.Request, _ *request.RequestInfo) http.HandlerFunc {
	lister, lists := r.storage.(rest.Lister)
	_, format, err := negotiation.NegotiateOutputMediaType(req, r.Codecs, negotiation.DefaultEndpointRestrictions)
	if !lists || err != nil || format.MediaType != runtime.ContentTypeJSON || format.Serializer.Identifier() == format.PrettySerializer.Identifier() {
		return nil
	}
	return func(w http.ResponseWriter, req *http.Request) {
		ctx, rendering := store.Rendered(req.Context(), func(obj runtime.Object) ([]byte, error) { return quickjson.Marshal(obj) })
		scope := r.scope
		scope.Serializer = withItems{r.Codecs, rendering}
		handlers.ListResource(lister, nil, &scope, false, 0)(w, req.WithContext(ctx))
	}
}

type withItems struct {
	runtime.NegotiatedSerializer
	rendering *store.Rendering
}

func (s withItems) EncoderForVersion(encoder runtime.Encoder, version runtime.GroupVersioner) runtime.Encoder {
	return itemEncoder{s.NegotiatedSerializer.EncoderForVersion(encoder, version), s.rendering}
}

type itemEncoder struct {
	runtime.Encoder
	rendering *store.Rendering
}

// writeSize is large because each write is a round trip to the goroutine of the connection.
const writeSize = 256 << 10

func (e itemEncoder) Encode(obj runtime.Object, w io.Writer) error {
	items := e.rendering.Items
	if len(items) == 0 || !meta.IsListType(obj) {
		return e.Encoder.Encode(obj, w)
	}
	const end = "]}\n"
	empty, err := runtime.Encode(e.Encoder, obj)
	if err != nil {
		return err
	}
	if !bytes.HasSuffix(empty, []byte(`"items":[`+end)) {
		return errors.New("the list does not end with its items")
	}
	size := len(empty) + len(items)
	for _, item := range items {
		size += len(item)
	}
	// The writer keeps its first error for Flush.
	out := bufio.NewWriterSize(w, min(size, writeSize))
	_, _ = out.Write(empty[:len(empty)-len(end)])
	for i, item := range items {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		_, _ = out.Write(item)
	}
	_, _ = out.WriteString(end)
	return out.Flush()
}
