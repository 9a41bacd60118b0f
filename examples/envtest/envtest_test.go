// Package envtest_test uses envtest as any suite does. Run it with KUBEBUILDER_ASSETS from `wherry envtest`.
package envtest_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

func start(t *testing.T, environment *envtest.Environment) client.Client {
	t.Helper()
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		t.Skip("needs KUBEBUILDER_ASSETS=$(wherry envtest DIR)")
	}
	environment.ControlPlaneStartTimeout = time.Minute
	config, err := environment.Start()
	t.Cleanup(func() { check(t, environment.Stop()) })
	check(t, err)
	return clientFor(t, config)
}

func TestTheDefaults(t *testing.T) {
	environment := &envtest.Environment{
		CRDDirectoryPaths:     []string{"../operator/config/crd"},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../operator/config/webhook"}},
	}
	api := start(t, environment)

	t.Run("no controller runs", func(t *testing.T) {
		pod := &corev1.Pod{ObjectMeta: named("a"), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
		check(t, api.Create(t.Context(), pod))
		var accounts corev1.ServiceAccountList
		check(t, api.List(t.Context(), &accounts, client.InNamespace("default")))
		if len(accounts.Items) > 0 || len(pod.Spec.Volumes) > 0 {
			t.Errorf("got the accounts %v, and a pod with the volumes %v", accounts.Items, pod.Spec.Volumes)
		}
	})

	t.Run("a user may do what RBAC allows, with kubectl too", func(t *testing.T) {
		user, err := environment.AddUser(envtest.User{Name: "ada", Groups: []string{"readers"}}, nil)
		check(t, err)
		if err := clientFor(t, user.Config()).List(t.Context(), &corev1.NamespaceList{}); !apierrors.IsForbidden(err) {
			t.Fatalf("got %v, want it forbidden", err)
		}
		check(t, api.Create(t.Context(), &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "readers"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"}, Subjects: []rbacv1.Subject{{Kind: "Group", Name: "readers"}},
		}))
		kubectl, err := user.Kubectl()
		check(t, err)
		eventually(t, func() error {
			out, _, err := kubectl.Run("get", "namespace", "default", "-o", "name", "--cache-dir", t.TempDir())
			if said, _ := io.ReadAll(out); string(said) != "namespace/default\n" {
				return fmt.Errorf("kubectl said %q: %w", said, err)
			}
			return nil
		})
	})

	t.Run("a webhook guards a custom kind", func(t *testing.T) {
		options := environment.WebhookInstallOptions
		server := webhook.NewServer(webhook.Options{
			Host: options.LocalServingHost, Port: options.LocalServingPort, CertDir: options.LocalServingCertDir,
		})
		server.Register("/validate-example-com-v1-website", &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
			return admission.Denied("not today")
		})})
		stopped := make(chan error)
		go func() { stopped <- server.Start(t.Context()) }()
		t.Cleanup(func() { check(t, <-stopped) })
		eventually(t, func() error { return server.StartedChecker()(nil) })
		site := &unstructured.Unstructured{}
		check(t, site.UnmarshalJSON([]byte(`{"apiVersion": "example.com/v1", "kind": "Website", "metadata": {"namespace": "default", "name": "a"}, "spec": {"image": "a"}}`)))
		if err := api.Create(t.Context(), site); err == nil || !strings.Contains(err.Error(), "not today") {
			t.Errorf("got %v, want the webhook's refusal", err)
		}
	})
}

func TestRestarts(t *testing.T) {
	environment := &envtest.Environment{}
	// With a folder of its own, the server keeps its certificate.
	environment.ControlPlane.GetAPIServer().CertDir = t.TempDir()
	api := start(t, environment)
	account, token := &corev1.ServiceAccount{ObjectMeta: named("robot")}, &authenticationv1.TokenRequest{}
	check(t, api.Create(t.Context(), account))
	check(t, api.SubResource("token").Create(t.Context(), account, token))

	check(t, environment.ControlPlane.APIServer.Stop())
	check(t, environment.ControlPlane.APIServer.Start())
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token.Status.Token}}
	check(t, api.Create(t.Context(), review))
	if !review.Status.Authenticated {
		t.Errorf("the account or its token did not outlast a restart of the API server: %+v", review.Status)
	}

	data := environment.ControlPlane.Etcd.DataDir
	check(t, environment.Stop())
	if _, err := os.Stat(data); !os.IsNotExist(err) {
		t.Errorf("the data folder is left: %v", err)
	}
	if err := start(t, environment).Get(t.Context(), client.ObjectKeyFromObject(account), account); !apierrors.IsNotFound(err) {
		t.Errorf("a new start is not empty: %v", err)
	}
}

func TestFlagsAndControllers(t *testing.T) {
	t.Setenv("WHERRY_ENVTEST_CONTROLLERS", "namespace-controller,generic-garbage-collector")
	tokens := filepath.Join(t.TempDir(), "tokens.csv")
	check(t, os.WriteFile(tokens, []byte("sesame,ali,1\n"), 0o600))
	environment := &envtest.Environment{}
	environment.ControlPlane.GetAPIServer().Configure().Set("authorization-mode", "AlwaysAllow").Set("token-auth-file", tokens).
		Set("service-cluster-ip-range", "fd00::/108,10.7.0.0/24").Set("feature-gates", "Anything=true").Enable("profiling")
	start(t, environment)
	config := rest.AnonymousClientConfig(environment.Config)
	config.BearerToken = "sesame"
	api := clientFor(t, config)

	service := &corev1.Service{ObjectMeta: named("kubernetes")}
	check(t, api.Get(t.Context(), client.ObjectKeyFromObject(service), service))
	if service.Spec.ClusterIP != "10.7.0.1" {
		t.Errorf("the API has the cluster IP %s", service.Spec.ClusterIP)
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "brief"}}
	check(t, api.Create(t.Context(), namespace))
	check(t, api.Delete(t.Context(), namespace))
	eventually(t, func() error {
		if err := api.Get(t.Context(), client.ObjectKeyFromObject(namespace), namespace); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the namespace is not gone: %w", err)
		}
		return nil
	})
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }

func clientFor(t *testing.T, config *rest.Config) client.Client {
	t.Helper()
	api, err := client.New(config, client.Options{})
	check(t, err)
	return api
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	var last error
	_ = wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		last = try()
		return last == nil, nil
	})
	check(t, last)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
