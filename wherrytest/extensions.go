package wherrytest

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/kinds/admissionregistration"
	"github.com/wherry-io/wherry/internal/kinds/apiextensions"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// extensions are what the options add to the API.
type extensions struct{ definitions, webhooks []manifest }

func readExtensions(chosen settings) (e extensions, err error) {
	if e.definitions, err = readManifests(chosen.definitionPaths, apiextensions.Definition); err != nil {
		return e, err
	}
	e.webhooks, err = readManifests(chosen.webhookPaths, admissionregistration.MutatingWebhookConfiguration, admissionregistration.ValidatingWebhookConfiguration)
	return e, err
}

// serveWebhooks serves handler, if there is one, and points the extensions at it.
func (e extensions) serveWebhooks(t testing.TB, handler http.Handler) error {
	if handler == nil {
		return nil
	}
	authority, err := pki.NewAuthority()
	if err != nil {
		return err
	}
	pair, err := authority.Server("webhooks", "127.0.0.1")
	if err != nil {
		return err
	}
	certificate, err := pair.TLS()
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	// Only the cluster, which is told this part of the path, gets through.
	secret := "/" + rand.Text()
	server := &http.Server{Handler: http.StripPrefix(secret, handler), ReadHeaderTimeout: patience, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.ServeTLS(listener, "", "") }) // a failure shows in each call of a webhook
	t.Cleanup(func() {
		_ = server.Close()
		serving.Wait()
	})
	for _, m := range slices.Concat(e.definitions, e.webhooks) {
		webhookServer{listener.Addr().String(), secret, authority.PEM()}.claim(m)
	}
	return nil
}

type webhookServer struct {
	host, secret string
	authority    []byte
}

func (s webhookServer) claim(m manifest) {
	switch object := m.object.(type) {
	case *admissionv1.MutatingWebhookConfiguration:
		for i := range object.Webhooks {
			s.claimAdmission(&object.Webhooks[i].ClientConfig)
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		for i := range object.Webhooks {
			s.claimAdmission(&object.Webhooks[i].ClientConfig)
		}
	case *apiextensionsv1.CustomResourceDefinition:
		if conversion := object.Spec.Conversion; conversion != nil && conversion.Webhook != nil && conversion.Webhook.ClientConfig != nil {
			old := conversion.Webhook.ClientConfig
			path := ptr.Deref(old.Service, apiextensionsv1.ServiceReference{}).Path
			*old = apiextensionsv1.WebhookClientConfig{URL: s.address(old.URL, path), CABundle: s.authority}
		}
	}
}

func (s webhookServer) claimAdmission(old *admissionv1.WebhookClientConfig) {
	path := ptr.Deref(old.Service, admissionv1.ServiceReference{}).Path
	*old = admissionv1.WebhookClientConfig{URL: s.address(old.URL, path), CABundle: s.authority}
}

// address keeps the path of a webhook, which has either a URL or a service.
func (s webhookServer) address(oldURL, servicePath *string) *string {
	path := ptr.Deref(servicePath, "")
	if old, err := url.Parse(ptr.Deref(oldURL, "")); err == nil && old.Path != "" {
		path = old.Path
	}
	return new((&url.URL{Scheme: "https", Host: s.host, Path: s.secret + "/" + strings.TrimPrefix(path, "/")}).String())
}

// install makes the webhooks last, since their handlers are often added only after the start.
func (e extensions) install(ctx context.Context, api *client.Client) error {
	create := func(m manifest) error {
		_, err := api.Write(ctx, plan.Write{Verb: plan.Create, Resource: m.kind.Resource(), Name: m.object.GetName(), Object: m.object})
		return err
	}
	served := func(m manifest) error {
		return wait.PollUntilContextCancel(ctx, 2*time.Millisecond, true, func(ctx context.Context) (bool, error) { return isServed(ctx, api, m.object.GetName()) })
	}
	for _, step := range []struct {
		do func(manifest) error
		to []manifest
	}{{create, e.definitions}, {served, e.definitions}, {create, e.webhooks}} {
		for _, m := range step.to {
			if err := step.do(m); err != nil {
				return fmt.Errorf("%s: installing %s: %w", m.file, m.object.GetName(), err)
			}
		}
	}
	return nil
}

// isServed waits for discovery as well, which clients ask once and remember.
func isServed(ctx context.Context, api *client.Client, name string) (bool, error) {
	stored, err := api.Get(ctx, client.Definitions, "", name)
	if err != nil {
		return false, err
	}
	definition := stored.(*apiextensionsv1.CustomResourceDefinition)
	if names := apihelpers.FindCRDCondition(definition, apiextensionsv1.NamesAccepted); names != nil && names.Status == apiextensionsv1.ConditionFalse {
		return false, fmt.Errorf("its names are refused: %s", names.Message)
	}
	for _, version := range definition.Spec.Versions {
		if version.Served && !isListed(ctx, api, definition.Spec.Group, version.Name, definition.Spec.Names.Plural) {
			return false, nil
		}
	}
	return apihelpers.IsCRDConditionTrue(definition, apiextensionsv1.Established), nil
}

// isListed looks in both forms of discovery.
func isListed(ctx context.Context, api *client.Client, group, version, plural string) bool {
	var plain metav1.APIResourceList
	body, err := api.JSON(ctx, "/apis/"+group+"/"+version)
	if err != nil || json.Unmarshal(body, &plain) != nil || !slices.ContainsFunc(plain.APIResources, func(r metav1.APIResource) bool { return r.Name == plural }) {
		return false
	}
	var aggregated apidiscoveryv2.APIGroupDiscoveryList
	body, err = api.Request(http.MethodGet, view.Resource{Version: "v1"}, "").AbsPath("/apis").SetHeader("Accept", discovery.AcceptV2).DoRaw(ctx)
	if err != nil || json.Unmarshal(body, &aggregated) != nil {
		return false
	}
	for _, listed := range aggregated.Items {
		for _, v := range listed.Versions {
			if listed.Name == group && v.Version == version {
				return slices.ContainsFunc(v.Resources, func(r apidiscoveryv2.APIResourceDiscovery) bool { return r.Resource == plural })
			}
		}
	}
	return false
}
