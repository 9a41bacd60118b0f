package apiserver

import (
	"bytes"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"

	"github.com/wherry-io/wherry/internal/quickjson"
)

// codecs are the library's, with a quicker way to write one object as JSON.
type codecs struct {
	serializer.CodecFactory
	formats []runtime.SerializerInfo
}

func newCodecs(scheme *runtime.Scheme) codecs {
	factory := serializer.NewCodecFactory(scheme, serializer.WithStreamingCollectionEncodingToJSON(), serializer.WithStreamingCollectionEncodingToProtobuf())
	formats := slices.Clone(factory.SupportedMediaTypes())
	for i, format := range formats {
		if format.MediaType == runtime.ContentTypeJSON {
			formats[i].Serializer = quickSerializer{format.Serializer.(*json.Serializer)}
			stream := *format.StreamSerializer
			stream.Serializer = quickSerializer{stream.Serializer.(*json.Serializer)}
			formats[i].StreamSerializer = &stream
		}
	}
	return codecs{factory, formats}
}

func (c codecs) SupportedMediaTypes() []runtime.SerializerInfo { return c.formats }

type quickSerializer struct{ library *json.Serializer }

func (s quickSerializer) Identifier() runtime.Identifier { return s.library.Identifier() }

func (s quickSerializer) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	return s.library.Decode(data, defaults, into)
}

func (s quickSerializer) Encode(obj runtime.Object, w io.Writer) error {
	// The library streams a list, and has a shared object encoded only once.
	if _, shared := obj.(runtime.CacheableObject); shared || meta.IsListType(obj) {
		return s.library.Encode(obj, w)
	}
	// The library would check and copy, byte by byte, the object that it has just encoded.
	if event, is := obj.(*metav1.WatchEvent); is && len(event.Object.Raw) > 0 {
		_, err := w.Write(slices.Concat([]byte(`{"type":"`+event.Type+`","object":`), bytes.TrimSpace(event.Object.Raw), []byte("}\n")))
		return err
	}
	return quickjson.With(obj, func(encoded []byte) error {
		_, err := w.Write(append(encoded, '\n'))
		return err
	})
}
