package direct

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/handlers/fieldmanager"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"
	strictjson "sigs.k8s.io/json"

	"github.com/wherry-io/wherry/internal/view"
)

const (
	// largestBody keeps away from the sizes at which the library has to shed an object's managedFields.
	largestBody = 256 << 10
	// longestWrite is the library's too.
	longestWrite = 34 * time.Second
)

// creation is a request that has nothing unusual about it.
type creation struct {
	*route
	info    *request.RequestInfo
	object  view.Object
	options *metav1.CreateOptions
	manager string
}

// create returns no handler for a request that is the library's, and then the request with its body unread.
func (r *route) create(req *http.Request, info *request.RequestInfo) (http.HandlerFunc, *http.Request) {
	c := &creation{route: r, info: info}
	_, answer, unacceptable := negotiation.NegotiateOutputMediaType(req, r.Codecs, negotiation.DefaultEndpointRestrictions)
	if unacceptable != nil || r.namespaced && info.Namespace == "" || !c.readOptions(req) || req.ContentLength <= 0 || req.ContentLength > largestBody {
		return nil, req
	}
	body := make([]byte, req.ContentLength)
	read, err := io.ReadFull(req.Body, body)
	if err != nil || !c.readObject(req.Header.Get("Content-Type"), body) {
		again := req.WithContext(req.Context())
		again.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body[:read]), req.Body))
		return nil, again
	}
	return func(w http.ResponseWriter, req *http.Request) {
		version := r.scope.Kind.GroupVersion()
		created, err := c.carryOut(req.Context())
		var encoded []byte
		if err == nil {
			encoded, err = runtime.Encode(r.Codecs.EncoderForVersion(answer.Serializer, version), created)
		}
		if err != nil {
			responsewriters.ErrorNegotiated(err, r.Codecs, version, w, req)
			return
		}
		w.Header().Set("Content-Type", answer.MediaType)
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(encoded) // the client has gone
	}, req
}

func (c *creation) readOptions(req *http.Request) (plain bool) {
	c.options = &metav1.CreateOptions{TypeMeta: metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "CreateOptions"}}
	for name, values := range req.URL.Query() {
		switch name {
		case "fieldManager":
			c.options.FieldManager = values[0]
		case "fieldValidation":
			c.options.FieldValidation = values[0]
		case "timeout":
		default:
			return false
		}
	}
	program, _, _ := strings.Cut(req.UserAgent(), "/")
	c.manager = cmp.Or(c.options.FieldManager, program)
	return len(metavalidation.ValidateCreateOptions(c.options)) == 0 && len(c.manager) <= metavalidation.FieldManagerMaxLength &&
		!strings.ContainsFunc(c.manager, func(r rune) bool { return r < ' ' || r > '~' })
}

func (c *creation) readObject(mediaType string, body []byte) (plain bool) {
	obj, kind := c.storage.New().(view.Object), c.scope.Kind
	switch mediaType {
	case runtime.ContentTypeJSON:
		if faults, err := strictjson.UnmarshalStrict(body, obj); err != nil || len(faults) > 0 {
			return false
		}
		// The library reads these two names in any case, but another spelling has been a fault above.
		named := reflect.ValueOf(obj).Elem().FieldByName("TypeMeta").Addr().Interface().(*metav1.TypeMeta)
		if cmp.Or(named.Kind, kind.Kind) != kind.Kind || named.APIVersion != "" && named.APIVersion != kind.GroupVersion().String() {
			return false
		}
		c.Scheme.Default(obj)
		*named = metav1.TypeMeta{}
	case runtime.ContentTypeProtobuf:
		format, _ := runtime.SerializerInfoForMediaType(c.Codecs.SupportedMediaTypes(), mediaType)
		decoded, named, err := c.Codecs.DecoderToVersion(format.Serializer, c.scope.HubGroupVersion).Decode(body, &kind, obj)
		if err != nil || *named != kind || decoded != runtime.Object(obj) {
			return false
		}
	default:
		return false
	}
	if keeper, has := c.storage.(rest.SubresourceObjectMetaPreserver); !has || !keeper.PreserveRequestObjectMetaSystemFieldsOnSubresourceCreate() {
		rest.WipeObjectMetaSystemFields(obj)
	}
	c.object = obj
	return rest.EnsureObjectNamespaceMatchesRequestNamespace(c.info.Namespace, obj) == nil && obj.GetManagedFields() == nil && len(obj.GetOwnerReferences()) < 2
}

func (c *creation) carryOut(ctx context.Context) (created runtime.Object, err error) {
	ctx, cancel := context.WithTimeout(request.WithNamespace(ctx, c.info.Namespace), longestWrite)
	defer cancel()
	c.owners.note(&c.scope, c.object, c.manager)
	who, _ := request.UserFrom(ctx)
	name := cmp.Or(c.info.Name, c.object.GetName())
	attributes := admission.NewAttributesRecord(c.object, nil, c.scope.Kind, c.info.Namespace, name, c.scope.Resource, c.scope.Subresource, admission.Create, c.options, false, who)
	if err = c.mutate(ctx, attributes); err == nil {
		validate := rest.AdmissionToValidateObjectFunc(c.Admission, attributes, &c.scope)
		if named, is := c.storage.(rest.NamedCreater); is {
			created, err = named.Create(ctx, name, c.object, validate, c.options)
		} else {
			created, err = c.storage.(rest.Creater).Create(ctx, c.object, validate, c.options)
		}
	}
	if err != nil && ctx.Err() != nil {
		return nil, apierrors.NewTimeoutError("request did not complete within requested timeout - "+ctx.Err().Error(), 0)
	}
	if status, is := created.(*metav1.Status); is && status.Code == 0 {
		status.Code = http.StatusCreated
	}
	return created, err
}

// mutate undoes the two kinds of harm that a webhook is forgiven.
func (c *creation) mutate(ctx context.Context, attributes admission.Attributes) error {
	before := c.object.GetManagedFields()
	if err := c.Admission.(admission.MutationInterface).Admit(ctx, attributes, &c.scope); err != nil {
		return err
	}
	if after := c.object.GetManagedFields(); !slices.Equal(after, before) {
		if err := managedfields.ValidateManagedFields(after); err != nil {
			c.object.SetManagedFields(before)
			warning.AddWarning(ctx, "", fmt.Sprintf(fieldmanager.InvalidManagedFieldsAfterMutatingAdmissionWarningFormat, err.Error()))
		}
	}
	var distinct []metav1.OwnerReference
	var repeated []string
	for _, owner := range c.object.GetOwnerReferences() {
		if slices.ContainsFunc(distinct, func(other metav1.OwnerReference) bool { return reflect.DeepEqual(other, owner) }) {
			repeated = append(repeated, string(owner.UID))
		} else {
			distinct = append(distinct, owner)
		}
	}
	if len(repeated) > 0 {
		c.object.SetOwnerReferences(distinct)
		warning.AddWarning(ctx, "", fmt.Sprintf(handlers.DuplicateOwnerReferencesAfterMutatingAdmissionWarningFormat, strings.Join(repeated, ", ")))
	}
	return nil
}
