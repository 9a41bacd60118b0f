//go:build linux

package benchtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// patience bounds a failure.
const patience = 5 * time.Minute

// api speaks JSON over one HTTP/2 connection, and decodes little, since it shares the processors with what it measures.
type api struct {
	b      *testing.B
	host   string
	client *http.Client
}

func connect(b *testing.B, kubeconfig string) api {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	check(b, err)
	config.DisableCompression, config.Timeout = true, patience
	client, err := rest.HTTPClientFor(config)
	check(b, err)
	return api{b, config.Host, client}
}

func (a api) open(method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(context.Background(), method, a.host+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		said, _ := io.ReadAll(response.Body)
		return nil, errors.Join(fmt.Errorf("%s %s: %s", method, path, said), response.Body.Close())
	}
	return response.Body, nil
}

func (a api) try(method, path, body string) error {
	answer, err := a.open(method, path, body)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, answer)
	return errors.Join(err, answer.Close())
}

func (a api) do(method, path, body string) { check(a.b, a.try(method, path, body)) }

func (a api) createMany(path string, count, clients int, body func(i int) string) {
	var all errgroup.Group
	for client := range clients {
		all.Go(func() (err error) {
			for i := client; i < count && err == nil; i += clients {
				err = a.try(http.MethodPost, path, body(i))
			}
			return err
		})
	}
	check(a.b, all.Wait())
}

type event struct {
	Type   string
	Object struct {
		Metadata struct{ Name string }
		Spec     struct {
			NodeName string
			Taints   []struct{}
		}
		Status struct {
			Conditions []struct{ Type, Status string }
		}
	}
}

func deleted(e event) bool { return e.Type == "DELETED" }

func placed(e event) bool { return e.Object.Spec.NodeName != "" }

func ready(e event) bool {
	for _, condition := range e.Object.Status.Conditions {
		if condition.Type == "Ready" {
			return condition.Status == "True"
		}
	}
	return false
}

// await calls cause with a watch open, and returns once so many objects have met a condition.
func (a api) await(query string, count int, meets func(event) bool, cause func()) {
	met := map[string]bool{}
	for began := time.Now(); len(met) < count; cause = nil {
		stream, err := a.open(http.MethodGet, query+"&watch=1&resourceVersion=0", "")
		if check(a.b, err); time.Since(began) > patience {
			a.b.Fatalf("%s: only %d of %d", query, len(met), count)
		}
		if cause != nil {
			cause()
		}
		// A server may end a watch that has fallen behind.
		for events, e := json.NewDecoder(stream), (event{}); len(met) < count && events.Decode(&e) == nil; e = (event{}) {
			if meets(e) {
				met[e.Object.Metadata.Name] = true
			}
		}
		_ = stream.Close() // it fails for one that has timed out, which the next round tells of
	}
}

// poll is for a server that is starting.
func (a api) poll(path string) {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if err := a.try(http.MethodGet, path, ""); err == nil {
			return
		} else if time.Since(began) > patience {
			a.b.Fatal(err)
		}
	}
}
