// Package config is the file of settings that `wherry up` and `wherry join` read.
package config

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	version = 1
	// shortestLifetime leaves time to use a certificate, whose dates count whole seconds.
	shortestLifetime = 5 * time.Second
)

// File is a cluster's configuration. The zero value is the defaults. Where Kubernetes has a format
// for a setting, the field names a file in that format. Key explains the tags.
type File struct {
	Version      int          `yaml:"version" doc:"The format of this file." default:"1"`
	Network      Network      `yaml:"network" doc:"The addresses and names inside the cluster."`
	APIServer    APIServer    `yaml:"apiServer" doc:"The Kubernetes API."`
	Etcd         Etcd         `yaml:"etcd" doc:"Where several servers share the cluster. With no URLs, it is in the data folder."`
	Certificates Certificates `yaml:"certificates" doc:"The certificates that a server issues to itself."`
	Scheduler    Scheduler    `yaml:"scheduler" doc:"The placing of pods."`
	Controllers  Controllers  `yaml:"controllers" doc:"Which controllers run. Set one list at most."`
	Router       Router       `yaml:"router" doc:"What serves Ingresses and Routes."`
	Projects     Projects     `yaml:"projects" doc:"OpenShift's projects."`
	Node         Node         `yaml:"node" doc:"This machine as a node."`

	Registry ImageRegistry `yaml:"registry" doc:"The cluster's own image registry."`

	origin origin
}

type APIServer struct {
	Listen                   string   `yaml:"listen" doc:"Where the API listens. 0.0.0.0 opens it to other machines, and port 0 picks a free one." default:"127.0.0.1:6443"`
	CertificateNames         []string `yaml:"certificateNames" doc:"Further names and addresses at which clients reach the API, such as a load balancer's." example:"[api.example.com, 203.0.113.10]"`
	AuthenticationFile       string   `yaml:"authenticationFile" path:"file" doc:"An AuthenticationConfiguration, for OpenID Connect." example:"authentication.yaml"`
	TokenWebhookFile         string   `yaml:"tokenWebhookFile" path:"file" doc:"A kubeconfig that says where to send TokenReviews." example:"token-webhook.yaml"`
	AuthorizationWebhookFile string   `yaml:"authorizationWebhookFile" path:"file" doc:"A kubeconfig that says where to send SubjectAccessReviews." example:"authorization-webhook.yaml"`
	ReviewVersion            string   `yaml:"reviewVersion" doc:"The version of both kinds of review: v1beta1 or v1." default:"v1beta1"`
	EncryptionFile           string   `yaml:"encryptionFile" path:"file" doc:"An EncryptionConfiguration, for encryption at rest." example:"encryption.yaml"`
	AuditPolicyFile          string   `yaml:"auditPolicyFile" path:"file" doc:"An audit Policy. It needs auditLog." example:"audit-policy.yaml"`
	AuditLog                 string   `yaml:"auditLog" path:"output" doc:"Where audit events go. It needs auditPolicyFile." example:"/var/log/wherry/audit.log"`
}

type Certificates struct {
	Lifetime time.Duration `yaml:"lifetime" doc:"How long each lasts. They are renewed while the server runs, and at every start." default:"8760h"`
}

type Projects struct {
	SecurityContextConstraints bool `yaml:"securityContextConstraints" doc:"Run a project's pods as OpenShift does: as a user of the project, unless more is granted." default:"false"`
}

type Scheduler struct {
	ConfigFile string `yaml:"configFile" path:"file" doc:"A KubeSchedulerConfiguration, for profiles and scoring." example:"scheduler.yaml"`
}

// Controllers are chosen by name. At most one of the lists is set.
type Controllers struct {
	Only    []string `yaml:"only" doc:"The controllers to run, and no others." example:"[namespace, garbage-collector]"`
	Disable []string `yaml:"disable" doc:"The controllers to leave off." example:"[horizontal-pod-autoscaler]"`

	none bool
}

// OnlyControllers chooses those of these names. With no name, none runs.
func OnlyControllers(names ...string) Controllers {
	return Controllers{Only: names, none: len(names) == 0}
}

// Runs reports whether the controller of this name is on.
func (c Controllers) Runs(name string) bool {
	return !c.none && (len(c.Only) == 0 || slices.Contains(c.Only, name)) && !slices.Contains(c.Disable, name)
}

// check returns every mistake. Each begins with its key, which is how Locate finds its line.
func (f *File) check() error {
	var problems []error
	if f.Version != version {
		problems = append(problems, f.origin.withoutVersion())
	}
	if len(f.Controllers.Only) > 0 && len(f.Controllers.Disable) > 0 {
		problems = append(problems, errors.New("controllers.only and controllers.disable are both set: keep one"))
	}
	if life := f.Certificates.Lifetime; life != 0 && life < shortestLifetime {
		problems = append(problems, fmt.Errorf("certificates.lifetime is %s, and must be at least %s", life, shortestLifetime))
	}
	return errors.Join(append(problems,
		f.Network.check(),
		f.APIServer.check(),
		f.Etcd.check(),
		f.Registry.check(),
		f.Router.check(),
		f.Node.Check(),
	)...)
}

func (a APIServer) check() error {
	var problems []error
	if a.Listen != "" {
		problems = append(problems, CheckListen("apiServer.listen", a.Listen))
	}
	for _, name := range a.CertificateNames {
		problems = append(problems, CheckCertificateName("apiServer.certificateNames", name))
	}
	if !slices.Contains([]string{"", "v1beta1", "v1"}, a.ReviewVersion) {
		problems = append(problems, fmt.Errorf("apiServer.reviewVersion is %q: it must be v1beta1 or v1", a.ReviewVersion))
	}
	if (a.AuditPolicyFile == "") != (a.AuditLog == "") {
		problems = append(problems, errors.New("apiServer.auditPolicyFile and apiServer.auditLog must be set together"))
	}
	return errors.Join(problems...)
}
