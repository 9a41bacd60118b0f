// Package needs finds the container images that an object names.
package needs

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Image is one mention of an image, as it is written.
type Image struct {
	Name string
	// Path leads to the field.
	Path []string
	// PullPolicy is empty if the object leaves it out.
	PullPolicy string
	// Guessed is set outside a container or volume, where a field that is called image may be something else.
	Guessed bool
}

// Images looks wherever a pod may be described, also in custom resources and templates. Parameters of a template get their defaults.
func Images(obj *unstructured.Unstructured) []Image {
	if slices.Contains([]string{"ConfigMap", "Secret", "CustomResourceDefinition", "Node"}, obj.GetKind()) {
		return nil
	}
	var s search
	s.visit(nil, obj.Object, nil)
	if obj.GetKind() == "Template" {
		fill := parameters(obj)
		for i := range s.found {
			s.found[i].Name = fill(s.found[i].Name)
		}
	}
	return slices.DeleteFunc(s.found, func(image Image) bool { return strings.TrimSpace(image.Name) == "" })
}

func parameters(template *unstructured.Unstructured) (fill func(string) string) {
	values := map[string]string{}
	declared, _ := template.Object["parameters"].([]any)
	for _, item := range declared {
		parameter, _ := item.(map[string]any)
		if value := textOf(parameter, "value"); value != "" {
			values[textOf(parameter, "name")] = value
		}
	}
	reference := regexp.MustCompile(`\$\{\{?\w+\}?\}`)
	return func(text string) string {
		return reference.ReplaceAllStringFunc(text, func(found string) string {
			if value, known := values[strings.Trim(found, "${}")]; known {
				return value
			}
			return found
		})
	}
}

func textOf(fields map[string]any, name string) string {
	text, _ := fields[name].(string)
	return text
}

type search struct{ found []Image }

// triggered names the containers of a workload whose images OpenShift takes from an image stream. What they say is a placeholder.
func triggered(workload map[string]any) (containers []string) {
	triggers, _, _ := unstructured.NestedFieldNoCopy(workload, "spec", "triggers")
	list, _ := triggers.([]any)
	for _, item := range list {
		trigger, _ := item.(map[string]any)
		names, _, _ := unstructured.NestedStringSlice(trigger, "imageChangeParams", "containerNames")
		containers = append(containers, names...)
	}
	if annotation, found, _ := unstructured.NestedString(workload, "metadata", "annotations", "image.openshift.io/triggers"); found {
		for _, name := range regexp.MustCompile(`@\.name==[\\"' ]*([\w-]+|\$\{\w+\})`).FindAllStringSubmatch(annotation, -1) {
			containers = append(containers, name[1])
		}
	}
	return containers
}

func (s *search) visit(path []string, value any, passedOver []string) {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			s.visit(append(path, strconv.Itoa(i)), item, passedOver)
		}
	case map[string]any:
		if !slices.Contains(passedOver, textOf(value, "name")) || value["image"] == nil {
			s.look(path, value)
		}
		passedOver = append(triggered(value), passedOver...)
		for _, name := range slices.Sorted(maps.Keys(value)) {
			// The keys of these are the user's own words.
			if !slices.Contains([]string{"metadata", "status", "labels", "matchLabels", "selector", "nodeSelector", "data", "stringData", "parameters", "volumeAttributes", "rbd"}, name) {
				s.visit(append(path, name), value[name], passedOver)
			}
		}
	}
}

func (s *search) look(path []string, fields map[string]any) {
	add := func(field, policy string, guessed bool) {
		if name := textOf(fields, field); name != "" {
			s.found = append(s.found, Image{name, append(slices.Clone(path), field), textOf(fields, policy), guessed})
		}
	}
	// above is the step that is some way up the path.
	above := func(steps int) string {
		if steps >= len(path) {
			return ""
		}
		return path[len(path)-1-steps]
	}
	switch {
	case above(0) == "image" && above(2) == "volumes":
		add("reference", "pullPolicy", false)
	case above(0) == "from" && textOf(fields, "kind") == "DockerImage":
		add("name", "", false)
	case above(1) == "env" && strings.HasPrefix(textOf(fields, "name"), "RELATED_IMAGE_"):
		add("value", "", true)
	default:
		add("image", "imagePullPolicy", !slices.Contains([]string{"containers", "initContainers", "ephemeralContainers"}, above(1)))
	}
}
