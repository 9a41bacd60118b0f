package wherrytest_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/wherry-io/wherry/wherrytest"
)

func webhooks() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/refuse", func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		must(0, json.NewDecoder(r.Body).Decode(&review))
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Message: "no secrets here"}}
		must(0, json.NewEncoder(w).Encode(review))
	})
	mux.HandleFunc("/convert", func(w http.ResponseWriter, r *http.Request) {
		var review apiextensionsv1.ConversionReview
		must(0, json.NewDecoder(r.Body).Decode(&review))
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, sent := range review.Request.Objects {
			var object unstructured.Unstructured
			must(0, object.UnmarshalJSON(sent.Raw))
			object.SetAPIVersion(review.Request.DesiredAPIVersion)
			object.SetLabels(map[string]string{"converted": "yes"})
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: &object})
		}
		w.Header().Set("Content-Type", "application/json")
		must(0, json.NewEncoder(w).Encode(review))
	})
	return mux
}

func extended() []wherrytest.Option {
	return []wherrytest.Option{wherrytest.CRDs("testdata/crds"), wherrytest.Webhooks(webhooks(), "testdata/webhooks")}
}

// useExtensions tries nothing twice: all must be in force when Start returns.
func useExtensions(t testing.TB, config *rest.Config) {
	api := kubernetes.NewForConfigOrDie(config)
	mapper := restmapper.NewDiscoveryRESTMapper(must(restmapper.GetAPIGroupResources(api.Discovery())))
	mapping := must(mapper.RESTMapping(schema.GroupKind{Group: "example.com", Kind: "Widget"}, "v2"))
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(mapping.GroupVersionKind)
	widget.SetName("a")
	widget = must(dynamic.NewForConfigOrDie(config).Resource(mapping.Resource).Namespace("default").Create(t.Context(), widget, metav1.CreateOptions{}))
	if widget.GetLabels()["converted"] == "" {
		t.Errorf("the widget was not converted: %v", widget)
	}
	_, err := api.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	if err == nil || !strings.Contains(err.Error(), "no secrets here") {
		t.Errorf("got %v, want the webhook's refusal", err)
	}
}

func TestDefinitionsAndWebhooksAreInForceAtOnce(t *testing.T) {
	t.Parallel()
	useExtensions(t, wherrytest.Start(t, extended()...))
}

func TestControllersAndNodesAreChosen(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		options     []wherrytest.Option
		controllers string
		nodes       int
	}{
		"none": {[]wherrytest.Option{wherrytest.Controllers(), wherrytest.Nodes(0), {}}, "", 0},
		"some": {[]wherrytest.Option{
			wherrytest.Controllers("job-controller", "namespace-controller"), wherrytest.WithoutControllers("job-controller"), wherrytest.Nodes(5),
		}, "namespace-controller", 5},
	} {
		t.Run(name, func(t *testing.T) {
			api := kubernetes.NewForConfigOrDie(wherrytest.Start(t, c.options...))
			var running []string
			for _, role := range must(api.RbacV1().ClusterRoles().List(t.Context(), metav1.ListOptions{})).Items {
				if name, isController := strings.CutPrefix(role.Name, "system:controller:"); isController {
					running = append(running, name)
				}
			}
			if nodes := len(must(api.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})).Items); strings.Join(running, " ") != c.controllers || nodes != c.nodes {
				t.Errorf("got the controllers %q and %d nodes, want %q and %d", running, nodes, c.controllers, c.nodes)
			}
		})
	}
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "a.yaml")
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func definition(name string) string {
	return `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ` + name + `s.example.com}
spec: {group: example.com, scope: Cluster, names: {kind: K` + name + `, plural: ` + name + `s},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}
`
}

func TestUntidyFilesReadLikeCleanOnes(t *testing.T) {
	t.Parallel()
	paths := []string{
		file(t, "\ufeff---\r\n"+strings.ReplaceAll(definition("a"), "\n", "\r\n")+"---\r\n"),
		file(t, "# nothing\n---\n---\n- {op: remove, path: /a}\n--- # more\n"+definition("b")+"...\n"),
		file(t, "kind: List\nitems:\n- "+strings.ReplaceAll(definition("c"), "\n", "\n  ")),
		file(t, "{"+strings.NewReplacer("v1\n", "v1,", "Definition\n", "Definition,", "com}\n", "com},").Replace(definition("d"))+"}"),
	}
	api := kubernetes.NewForConfigOrDie(wherrytest.Start(t, wherrytest.CRDs(paths...)))
	if served := must(api.Discovery().ServerResourcesForGroupVersion("example.com/v1")).APIResources; len(served) != len(paths) {
		t.Errorf("%d files gave %v", len(paths), served)
	}
}

func TestMistakesFailTheTestWithTheirCause(t *testing.T) {
	t.Parallel()
	for wanted, option := range map[string]wherrytest.Option{
		"testdata/absent: no such file":                       wherrytest.CRDs("testdata/absent"),
		"testdata/webhooks holds no CustomResourceDefinition": wherrytest.CRDs("testdata/webhooks"),
		"a.yaml: document 2: ":                                wherrytest.CRDs(file(t, "a: b\n---\na: [")),
		"must be apiextensions.k8s.io/v1, not":                wherrytest.CRDs(file(t, strings.Replace(definition("a"), "/v1", "/v1beta1", 1))),
		"a.yaml: installing as.example.com: ":                 wherrytest.CRDs(file(t, strings.Replace(definition("a"), "Cluster", "Galaxy", 1))),
		"its names are refused":                               wherrytest.CRDs(file(t, definition("a")+"---\n"+strings.Replace(definition("b"), "Kb", "Ka", 1))),
		`no controller is named "deploy"; the names are`:      wherrytest.Controllers("deploy"),
		"takes 0 to 250, not -1":                              wherrytest.Nodes(-1),
		"a handler that is not nil":                           wherrytest.Webhooks(nil),
	} {
		if r := record(t, func(t testing.TB) { wherrytest.Start(t, option) }); !r.failed || !strings.Contains(r.log.String(), wanted) {
			t.Errorf("got %q, want a failure with %q", r.log.String(), wanted)
		}
	}
	r := record(t, func(t testing.TB) {
		s := newSpace(kubernetes.NewForConfigOrDie(wherrytest.Start(t, byImage)))
		s.deploy(1, template("does:Explode"))
		eventually(t, "Ready does:Explode", s.states)
	})
	if !r.failed || !strings.Contains(r.log.String(), `"Explode" is no behavior`) {
		t.Errorf("a misspelt behavior gave %q", r.log.String())
	}
}
