package triggers

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/kinds/podspec"
)

// Target is the container that a trigger's fieldPath picks: by Name, or else by Index.
type Target struct {
	Init  bool
	Name  string
	Index int
}

func (t Target) role() podspec.Role {
	if t.Init {
		return podspec.Init
	}
	return podspec.Regular
}

// FieldPath is the inverse of ParseFieldPath.
func (t Target) FieldPath(podSpec string) string {
	pick := strconv.Itoa(t.Index)
	if t.Name != "" {
		pick = `?(@.name=="` + t.Name + `")`
	}
	return podSpec + "." + string(t.role()) + "[" + pick + "].image"
}

// ParseFieldPath reads the few forms of JSONPath that OpenShift does. podSpec is where the kind has its pods' spec.
func ParseFieldPath(podSpec, path string) (t Target, err error) {
	rest, found := strings.CutPrefix(path, podSpec+".containers[")
	if !found {
		if rest, t.Init = strings.CutPrefix(path, podSpec+".initContainers["); !t.Init {
			return Target{}, fmt.Errorf("must start with %s.containers[ or %[1]s.initContainers[", podSpec)
		}
	}
	pick, found := strings.CutSuffix(rest, "].image")
	if !found {
		return Target{}, errors.New("must end in ].image")
	}
	if index, err := strconv.ParseUint(pick, 10, 16); err == nil {
		t.Index = int(index)
		return t, nil
	}
	name, opened := strings.CutPrefix(pick, `?(@.name=="`)
	name, closed := strings.CutSuffix(name, `")`)
	if t.Name = name; !opened || !closed || name == "" || strings.ContainsAny(name, `"]`) {
		return Target{}, errors.New(`must pick a container by its index, or by exactly [?(@.name=="NAME")]`)
	}
	return t, nil
}

// in returns the container in place, or nil.
func (t Target) in(spec *corev1.PodSpec) *corev1.Container {
	containers, i := spec.Containers, t.Index
	if t.Init {
		containers = spec.InitContainers
	}
	if t.Name != "" {
		i = slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == t.Name })
	}
	if i < 0 || i >= len(containers) {
		return nil
	}
	return &containers[i]
}
