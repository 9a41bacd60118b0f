package apiserver_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/kind"
)

// Any parameter that plain requests lack leaves one to the library's handlers.
const (
	createByLibrary = "?pretty=false"
	listByLibrary   = "application/json; charset=utf-8"
)

var ownToEach = regexp.MustCompile(`"(uid|resourceVersion|clusterIPs?|\w*[nN]odePort|\w*([tT]ime|Timestamp|timeAdded)|[\w./]*controller-uid)":("[^"]*"|\d+|\[[^]]*\])|kube-api-access-\w+|[0-9a-f-]{36}`)

// variants yields an example, and then each copy of it that has one text changed or one field left out.
func variants(example map[string]any) (all []string) {
	all = append(all, asJSON(example))
	var walk func(value any)
	walk = func(value any) {
		switch value := value.(type) {
		case []any:
			for _, item := range value {
				walk(item)
			}
		case map[string]any:
			var keys []string
			for key := range value {
				keys = append(keys, key)
			}
			slices.Sort(keys)
			for _, key := range keys {
				kept := value[key]
				if text, is := kept.(string); is {
					value[key] = text + "x"
				} else {
					delete(value, key)
				}
				all, value[key] = append(all, asJSON(example)), kept
				walk(kept)
			}
		}
	}
	walk(example)
	return all
}

func TestPlainRequestsAreAnsweredAsTheLibraryAnswersThem(t *testing.T) {
	forEachKind(t, func(a api, k kind.Kind, examples []*unstructured.Unstructured) {
		collection, example := collectionOf(k.Resource()), a.admitted(k, examples)
		if k.Resource().Plural == "namespaces" {
			return
		}
		// Nothing is kept, so that each try meets the same cluster.
		try := func(query, body string) string {
			got := a.call("POST "+collection+query, body, "Content-Type", "application/json")
			var made unstructured.Unstructured
			if got.code == http.StatusCreated && json.Unmarshal([]byte(got.body), &made) == nil {
				path := collection + "/" + url.PathEscape(made.GetName())
				a.call("PATCH "+path, `{"metadata":{"finalizers":null}}`, "Content-Type", "application/merge-patch+json")
				a.call("DELETE "+path+"?gracePeriodSeconds=0&propagationPolicy=Background", "")
				a.eventually("GET "+path, "", http.StatusNotFound)
			}
			return fmt.Sprint(got.code, ownToEach.ReplaceAllString(got.body, ""))
		}
		bodies := variants(example.Object)
		for i := 0; i < len(bodies); i += 1 + len(bodies)/12 {
			// The first plain one may work its shape out, and the second finds it known.
			if want, first, second := try(createByLibrary, bodies[i]), try("", bodies[i]), try("", bodies[i]); first != want || second != want {
				a.t.Fatalf("%s\nthe library answers %s\nand not %s\nor %s", bodies[i], want, first, second)
			}
		}
	})
}

func TestPlainListsAreTheLibrarysToTheByte(t *testing.T) {
	a := start(t)
	for i := range 5 {
		a.create(configMaps, fmt.Sprintf(`{metadata: {name: m%d, labels: {odd: "%d"}}, data: {k: "<é>"}}`, i, i%2))
	}
	same := func(path string) string {
		t.Helper()
		const version = `"resourceVersion":"\d+"`
		listVersion := regexp.MustCompile(`^([^[]*)` + version + `(,"continue":"[^"]*")?`)
		want, got := a.call("GET "+path, "", "Accept", listByLibrary), a.call("GET "+path, "")
		if want.code != got.code || listVersion.ReplaceAllString(want.body, "$1") != listVersion.ReplaceAllString(got.body, "$1") {
			t.Errorf("%s: the library answers\n%s\nand not\n%s", path, want.body, got.body)
		}
		return got.body
	}
	for range 2 {
		for _, query := range []string{"", "?labelSelector=odd%3D1", "?labelSelector=none", "?fieldSelector=bad%3D1", "?resourceVersion=x", "?limit=2&labelSelector=odd"} {
			same(configMaps + query)
		}
		same(rbacRoot + "/clusterroles")
		a.call("PATCH "+configMaps+"/m1", `{"data":{"k":"changed"}}`, "Content-Type", "application/merge-patch+json").is(http.StatusOK)
	}
	next := regexp.MustCompile(`"continue":"([^"]+)"`).FindStringSubmatch(same(configMaps + "?limit=2"))
	if page := same(configMaps + "?limit=2&continue=" + next[1]); !strings.Contains(page, "changed") || strings.Contains(page, `"m0"`) {
		t.Errorf("the second page is %s", page)
	}
}

func TestRequestsThatOnlyLookPlainAreRefused(t *testing.T) {
	a := start(t)
	a.call("HEAD "+configMaps, "").is(http.StatusMethodNotAllowed)
	a.call("GET /apis//v1/namespaces/default/configmaps", "").is(http.StatusNotFound)
}

func TestAConnectionOutlivesARequestThatTimedOut(t *testing.T) {
	a := start(t)
	config := rest.CopyConfig(a.config)
	config.NextProtos = []string{"http/1.1"}
	client := must(rest.HTTPClientFor(config))
	for _, query := range []string{"?resourceVersion=9000000000000000000&timeout=50ms", ""} {
		response := must(client.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, config.Host+configMaps+query, nil))))
		_, err := io.Copy(io.Discard, response.Body)
		succeeds(t, errors.Join(err, response.Body.Close()))
		if (response.StatusCode == http.StatusOK) != (query == "") {
			t.Errorf("%q: got %s", query, response.Status)
		}
	}
}

func TestARequestWhoseBodyNeverEndsIsGivenUp(t *testing.T) {
	a := start(t)
	for _, protocols := range [][]string{{"h2"}, {"http/1.1"}} {
		config := rest.CopyConfig(a.config)
		config.NextProtos = protocols
		body, stalled := io.Pipe()
		request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, config.Host+configMaps+"?timeout=200ms", body))
		request.ContentLength = 100
		request.Header.Set("Content-Type", "application/json")
		response := must(must(rest.HTTPClientFor(config)).Do(request))
		succeeds(t, stalled.Close())
		succeeds(t, response.Body.Close())
		if response.StatusCode < http.StatusBadRequest {
			t.Errorf("%s: got %s", protocols, response.Status)
		}
	}
}
