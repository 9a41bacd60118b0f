package streams

import (
	"time"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// Addresses keeps each stream's repository in step as the registry comes, moves and goes. It is apart
// from Tags, which also runs on copies of other clusters, whose registries it knows nothing of.
func Addresses() plan.Planner {
	return plan.Planner{
		Name: "image-repository-controller", OnDemand: true,
		Reads:  []plan.Read{openshift.ImageStream.Read(plan.Itself), core.Service.Read(allIfRegistry)},
		Writes: []plan.Permit{openshift.ImageStream.PermitOn("status", plan.Update)},
		Plan: func(v view.View, key view.Key, _ time.Time) (p plan.Plan) {
			stored, presence := openshift.ImageStream.Get(v, key.Namespace, key.Name)
			if presence != view.Found {
				return p
			}
			stream := *stored
			Locate(v, &stream)
			if now, was := stream.Status, stored.Status; now.DockerImageRepository != was.DockerImageRepository || now.PublicDockerImageRepository != was.PublicDockerImageRepository {
				p.Write(openshift.ImageStream.UpdateStatus(stream.DeepCopy()))
			}
			return p
		},
	}
}

func allIfRegistry(v view.View, change plan.Change) (keys []view.Key) {
	if change.Key() == RegistryService() {
		all, _ := openshift.ImageStream.List(v, "")
		for _, stream := range all {
			keys = append(keys, openshift.ImageStream.KeyOf(stream))
		}
	}
	return keys
}
