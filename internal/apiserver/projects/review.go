package projects

import (
	"io"
	"net/http"

	authorizationv1 "github.com/openshift/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
)

// ReviewPath is where `oc login` asks whether somebody with no project may request one. Its group is not served otherwise.
const ReviewPath = "/apis/authorization.openshift.io/v1/subjectaccessreviews"

const largestReview = 64 << 10

// Review answers only about whoever asks.
func Review(decide authorizer.Authorizer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		scheme, review := runtime.NewScheme(), &authorizationv1.SubjectAccessReview{}
		scheme.AddKnownTypes(authorizationv1.GroupVersion, review)
		body, err := io.ReadAll(io.LimitReader(r.Body, largestReview))
		if err == nil {
			err = runtime.DecodeInto(serializer.NewCodecFactory(scheme).UniversalDeserializer(), body, review)
		}
		if err != nil || review.User != "" || len(review.GroupsSlice) > 0 {
			refusal := apierrors.NewBadRequest("wherry answers this review only about whoever sends it: use the SubjectAccessReview of authorization.k8s.io")
			responsewriters.WriteRawJSON(http.StatusBadRequest, responsewriters.ErrorToAPIStatus(refusal), w)
			return
		}
		asked := authorizer.AttributesRecord{Verb: review.Verb, Namespace: review.Action.Namespace, APIGroup: review.Group, Resource: review.Resource, Name: review.ResourceName}
		if asked.Resource == requestResource.Resource {
			asked.APIGroup, asked.Namespace = requestResource.Group, ""
		}
		responsewriters.WriteRawJSON(http.StatusCreated, &authorizationv1.SubjectAccessReviewResponse{
			TypeMeta:  metav1.TypeMeta{APIVersion: authorizationv1.GroupVersion.String(), Kind: "SubjectAccessReviewResponse"},
			Namespace: review.Action.Namespace, Allowed: Server{Authorizer: decide}.may(r.Context(), asked),
		}, w)
	}
}
