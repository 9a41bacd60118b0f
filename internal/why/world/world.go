// Package world is what `why` is given to look at: a cluster or some files, holes included.
package world

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/view"
)

// World is one reading of a source.
type World struct {
	Objects *view.Memory
	// Now is the server's clock, or the newest timestamp in files. It is zero when they have none.
	Now time.Time
	// Files is nil for a live cluster.
	Files Files
	// Laid and Before are set for a live cluster that files have been laid over: those files, and the cluster without them.
	Laid   Files
	Before *World
	// Logs are the last lines of the containers that fail, from the run that tells most. No Secret's value is in them.
	Logs map[Container][]string
	// Gaps are what the source could not see.
	Gaps []Gap
	// Flaws are the documents that could not be read as they are.
	Flaws []Flaw
	// Undeclared counts, by kind, the objects of which only the metadata is held.
	Undeclared map[string]int
	// Confined holds, for each kind that was listed in one namespace only, that namespace.
	Confined map[schema.GroupKind]string
	// Followed are the Services of other namespaces that were looked up, with their pods and endpoints, and the ImageStreams.
	Followed map[view.Key]bool
}

// Sees reports whether an object would have been read. A list of one namespace passes for complete, and says nothing of the others.
func (w *World) Sees(key view.Key) bool {
	only, confined := w.Confined[key.Kind]
	return !confined || only == key.Namespace || w.Followed[key]
}

// Locate is zero for an object that is in no file.
func (w *World) Locate(key view.Key, path Path) Position {
	if files := cmp.Or(w.Files, w.Laid); files != nil {
		return files.Locate(key, path)
	}
	return Position{}
}

// Unapplied reports whether an object is a manifest that no server has seen.
func (w *World) Unapplied(key view.Key) bool {
	files := cmp.Or(w.Files, w.Laid)
	return files != nil && files.Unapplied(key)
}

// Container names one of a pod.
type Container struct {
	Pod  view.Key
	Name string
}

// Files knows where objects were written.
type Files interface {
	// Locate returns where a field is, or else the nearest field that would hold it.
	// It is zero for an object that is in no file.
	Locate(key view.Key, path Path) Position
	// Unapplied reports whether an object is a manifest, and not a copy from a cluster.
	Unapplied(key view.Key) bool
	// Diff returns a unified diff that makes an edit to a manifest in its file, or "" if there is none to show.
	Diff(key view.Key, edit func(map[string]any) (map[string]any, error)) string
}

// Position is a line of a file, counted from 1.
type Position struct {
	File string
	Line int
}

// Gap is a kind that could not be listed, or not in every namespace.
type Gap struct {
	Resource view.Resource
	// OtherNamespaces is set when the namespace that was asked about could be listed.
	OtherNamespaces bool
	Cause           string
}

// FlawKind says what became of a document.
type FlawKind uint8

const (
	// Malformed is text that is not an object.
	Malformed FlawKind = iota
	// Invalid is an object that an API server would refuse.
	Invalid
	// Unchangeable is a change that an API server would refuse to an object that it has.
	Unchangeable
	// Overridden is a key or an object that is given twice, so that the first is lost.
	Overridden
	// Skipped is a file in a folder that is not a manifest.
	Skipped
	// Removed is an object in an API version that is no longer served. It is read as its successor, if it has one.
	Removed
)

// Flaw is something wrong with one document.
type Flaw struct {
	Kind FlawKind
	At   Position
	// Object and Field are set as far as they are known.
	Object  view.Key
	Field   string
	Problem string
	// More lists the document's other problems.
	More []string
	// Advice is a sentence on what to do, if any is known.
	Advice string
}

// Redact empties the values of a Secret and keeps its keys, so that nothing later can show them.
func Redact(obj view.Object) {
	secret, ok := obj.(*corev1.Secret)
	if !ok {
		return
	}
	keys := make(map[string][]byte, len(secret.Data)+len(secret.StringData))
	for key := range secret.Data {
		keys[key] = []byte{}
	}
	for key := range secret.StringData {
		keys[key] = []byte{}
	}
	// kubectl keeps a copy of the values in an annotation.
	secret.Data, secret.StringData, secret.Annotations = keys, nil, withCertificates(traits(secret), secret)
}
