// Package migrate rewrites objects for a newer Kubernetes, so that they mean there what they meant before.
//
//   - [ParseVersion] reads a release such as 1.29.
//   - [Removals] is the table of API versions that are no longer served, and [Removed] looks one up.
//   - [Convert] converts one decoded object, and lists each [Change] with its field and the release from which it matters.
//   - [Rewrite] does that to each object in the text of a file.
//
// What an upgrade from one release to another breaks in an object are the changes of Convert(object, to)
// that have Breaks set, and a Since later than the first release.
package migrate

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Version is a release of Kubernetes 1, by its minor number.
type Version int

// The releases that can be migrated to.
const (
	Oldest Version = 16
	Latest Version = 37
)

func (v Version) String() string { return "1." + strconv.Itoa(int(v)) }

var versionPattern = regexp.MustCompile(`^v?1\.(\d{1,3})(\.(\d+|x))?([-+].*)?$`)

// ParseVersion reads 1.29, v1.29.3 or v1.29.3-eks-1. It refuses a release outside Oldest to Latest.
func ParseVersion(text string) (Version, error) {
	match := versionPattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return 0, fmt.Errorf("%q is not a Kubernetes version, such as %s", text, Latest)
	}
	minor, _ := strconv.Atoi(match[1]) // at most three digits
	if v := Version(minor); v < Oldest || v > Latest {
		return 0, fmt.Errorf("the version must be from %s to %s, not %s", Oldest, Latest, v)
	}
	return Version(minor), nil
}

// Effect says what was done about a field.
type Effect string

const (
	// Rewritten is the same meaning in a new form.
	Rewritten Effect = "rewritten"
	// Pinned is an old default, written down because the new one differs.
	Pinned Effect = "pinned"
	// Review is for a person to check: the meaning may differ, or depend on something outside the object.
	Review Effect = "review"
	// Left is what could not be converted.
	Left Effect = "left"
)

// Change is one thing that Convert did, or could not do.
type Change struct {
	Effect Effect
	// Field is in the object as it was given. For a field that is added, its last steps are not there.
	Field Path
	// Since is the release from which it matters. It may be older than Oldest.
	Since Version
	// Breaks is set if the old form stops working in that release, and not if it is only deprecated.
	Breaks bool
	// Text is a sentence with no full stop. It may hold text from the object, but never a Secret's values.
	Text string
}

// Path is the keys and list indexes that lead to a field.
type Path []string

// String reads spec.rules[0].host, or metadata.annotations[example.com/key].
func (p Path) String() string {
	var out strings.Builder
	for i, step := range p {
		if _, err := strconv.Atoi(step); err == nil || strings.ContainsAny(step, "./") {
			out.WriteString("[" + step + "]")
			continue
		}
		if i > 0 {
			out.WriteByte('.')
		}
		out.WriteString(step)
	}
	return out.String()
}

// Result is a converted object.
type Result struct {
	// Object shares nothing with the one given. It equals that one if its API version is removed and cannot be converted.
	Object  map[string]any
	Changes []Change
	// origins holds, for each field that was moved or copied, where it was.
	origins map[string]Path
}

// Option is a conversion that no release calls for, and that is made only when asked.
type Option int

// ToDeployments turns OpenShift's DeploymentConfigs into Deployments.
const ToDeployments Option = iota

// Convert applies to an object all that the given release has removed or retired. The object is as encoding/json or
// an Unstructured holds it, is not a List, and is not changed. Converting the result again changes nothing.
func Convert(object map[string]any, to Version, options ...Option) Result {
	c := &conversion{to: to, Result: Result{Object: clone(object).(map[string]any), origins: map[string]Path{}}}
	root := field{c: c}
	if removal, found := Removed(root.groupVersionKind()); found && removal.In <= to {
		c.because(removal.In, true)
		removal.apply(root)
		if left := slices.DeleteFunc(slices.Clone(c.Changes), func(change Change) bool { return change.Effect != Left }); len(left) > 0 {
			return Result{Object: clone(object).(map[string]any), Changes: left}
		}
	}
	regroup(root)
	retire(root)
	if slices.Contains(options, ToDeployments) {
		toDeployments(root)
	}
	return c.Result
}

// conversion is the work on one object.
type conversion struct {
	Result
	to Version
	// from is the object's removed API version, if it has one.
	from schema.GroupVersionKind
	// since and breaks go into the changes that are noted next.
	since  Version
	breaks bool
}

// because gives the reason for the changes that follow, and reports whether the target release has it.
func (c *conversion) because(since Version, breaks bool) bool {
	c.since, c.breaks = since, breaks
	return since <= c.to
}
