package wherrytest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
	sigsyaml "sigs.k8s.io/yaml"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/view"
)

// largestFile is several times the largest bundles of definitions that projects publish.
const largestFile = 64 << 20

// manifest is an object to create, and where it came from.
type manifest struct {
	file   string
	kind   kind.Kind
	object view.Object
}

// readManifests returns the objects of some kinds in each of paths.
func readManifests(paths []string, wanted ...kind.Kind) (all []manifest, _ error) {
	for _, path := range paths {
		files, err := filesAt(path)
		if err != nil {
			return nil, err
		}
		before := len(all)
		for _, file := range files {
			found, err := readFile(file, wanted)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
			all = append(all, found...)
		}
		if len(all) == before {
			var names []string
			for _, k := range wanted {
				names = append(names, k.Resource().Kind.Kind)
			}
			return nil, fmt.Errorf("%s holds no %s", path, strings.Join(names, " or "))
		}
	}
	return all, nil
}

func filesAt(path string) (files []string, _ error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files, err
}

func readFile(file string, wanted []kind.Kind) (found []manifest, _ error) {
	handle, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = handle.Close() }() // it was only read
	text, err := io.ReadAll(io.LimitReader(handle, largestFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > largestFile {
		return nil, fmt.Errorf("it is larger than %d MiB", largestFile>>20)
	}
	documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff")))))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		var objects []manifest
		if err == nil {
			document, err = sigsyaml.YAMLToJSON(document)
		}
		if err == nil {
			objects, err = decode(file, document, wanted)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		found = append(found, objects...)
	}
}

func decode(file string, document []byte, wanted []kind.Kind) (found []manifest, _ error) {
	// A patch of kustomize's, for one, is a list.
	if !bytes.HasPrefix(bytes.TrimSpace(document), []byte("{")) {
		return nil, nil
	}
	var head struct {
		metav1.TypeMeta `json:",inline"`
		Items           []runtime.RawExtension `json:"items"`
	}
	if err := json.Unmarshal(document, &head); err != nil {
		return nil, err
	}
	for _, item := range head.Items {
		objects, err := decode(file, item.Raw, wanted)
		if err != nil {
			return nil, err
		}
		found = append(found, objects...)
	}
	i := slices.IndexFunc(wanted, func(k kind.Kind) bool { return k.Resource().Kind.Kind == head.Kind })
	if i < 0 {
		return found, nil
	}
	if served := wanted[i].Resource().GroupVersion().String(); head.APIVersion != served {
		return nil, fmt.Errorf("the apiVersion of a %s must be %s, not %q; `wherry migrate` rewrites old ones", head.Kind, served, head.APIVersion)
	}
	object := wanted[i].New()
	if err := json.Unmarshal(document, object); err != nil {
		return nil, err
	}
	// A dump of another cluster has one.
	object.SetResourceVersion("")
	return append(found, manifest{file, wanted[i], object}), nil
}
