package rollouts

import (
	"context"
	"strings"

	"github.com/emicklei/go-restful/v3"
	osappsv1 "github.com/openshift/api/apps/v1"
	"k8s.io/apiserver/pkg/warning"
)

// Undeprecate drops the warning that the library makes of OpenShift's release numbers. Everyone who runs
// `kubectl get all` would be told of a kind that they may never have used.
func Undeprecate(container *restful.Container) {
	for _, service := range container.RegisteredWebServices() {
		if service.RootPath() != "/apis/"+osappsv1.GroupVersion.String() {
			continue
		}
		service.Filter(func(request *restful.Request, response *restful.Response, chain *restful.FilterChain) {
			ctx := request.Request.Context()
			request.Request = request.Request.WithContext(warning.WithWarningRecorder(ctx, otherWarnings{ctx}))
			chain.ProcessFilter(request, response)
		})
	}
}

type otherWarnings struct{ request context.Context }

func (w otherWarnings) AddWarning(agent, text string) {
	if !strings.HasPrefix(text, osappsv1.GroupName+"/") || !strings.Contains(text, " is deprecated in ") {
		warning.AddWarning(w.request, agent, text)
	}
}
