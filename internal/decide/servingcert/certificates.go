// Package servingcert gives a Service a certificate, and its clients the authority, when OpenShift's annotations ask for them.
package servingcert

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/wherry-io/wherry/internal/decide/records"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	beta, alpha = "service.beta.openshift.io/", "service.alpha.openshift.io/"

	secretName  = "serving-cert-secret-name"
	serviceName = beta + "originating-service-name"
	expiry      = beta + "expiry"
	renewal     = "wherry.io/renew-after"
	// issuedFor is a digest of the names and the authority, since the view holds no Secret's data.
	issuedFor = "wherry.io/issued-for"
)

// Issue makes a certificate and its key, in PEM.
type Issue func(hosts []string) (certificate, key []byte, expires time.Time, err error)

// SecretOf names the Secret that a Service asks for, if it does.
func SecretOf(service metav1.Object) string {
	return cmp.Or(service.GetAnnotations()[beta+secretName], service.GetAnnotations()[alpha+secretName])
}

var bySecret = &view.Index{Values: func(service view.Object) []string {
	if name := SecretOf(service); name != "" {
		return []string{service.GetNamespace() + "/" + name}
	}
	return nil
}}

// Certificates plans Services.
func Certificates(authority []byte, issue Issue) plan.Planner {
	return plan.Planner{
		Name: "service-serving-cert-controller", OnDemand: true,
		Reads: []plan.Read{
			core.Service.Read(func(_ view.View, change plan.Change) []view.Key {
				if SecretOf(change.Latest()) == "" {
					return nil
				}
				return []view.Key{change.Key()}
			}),
			{Resource: core.Secret.Resource(), MetadataOnly: true, Wakes: func(v view.View, change plan.Change) (keys []view.Key) {
				services, _ := core.Service.Select(v, bySecret, change.Key().Namespace+"/"+change.Key().Name)
				for _, service := range services {
					keys = append(keys, core.Service.KeyOf(service))
				}
				return keys
			}},
		},
		Writes: []plan.Permit{core.Secret.Permit(plan.Create, plan.Update)},
		Plan: func(v view.View, key view.Key, now time.Time) plan.Plan {
			service, presence := core.Service.Get(v, key.Namespace, key.Name)
			if presence != view.Found || SecretOf(service) == "" || service.DeletionTimestamp != nil {
				return plan.Plan{}
			}
			return planCertificate(v, service, authority, issue, now)
		},
	}
}

func hostsOf(service *corev1.Service) []string {
	short := service.Name + "." + service.Namespace + ".svc"
	hosts := []string{short, short + "." + records.Domain}
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		hosts = append(hosts, "*."+hosts[0], "*."+hosts[1])
	}
	return hosts
}

func planCertificate(v view.View, service *corev1.Service, authority []byte, issue Issue, now time.Time) (p plan.Plan) {
	key, hosts := core.Secret.Key(service.Namespace, SecretOf(service)), hostsOf(service)
	refuse := func(cause string) plan.Plan {
		refusal := NotIssued{Secret: key.Name, Cause: cause}
		p.Because(refusal)
		p.Record(core.Service.Warning(service, string(refusal.Code()), refusal.Message()))
		return p
	}
	stored, presence := v.Get(key)
	digest := fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(slices.Clone(authority), hosts, service.UID)))
	switch {
	case len(validation.IsDNS1123Subdomain(key.Name)) > 0:
		return refuse("no Secret can have that name")
	case presence == view.Unknown:
		p.Because(reason.Unseen{Key: key})
		return p
	case presence == view.Absent:
	case stored.GetAnnotations()[serviceName] != service.Name:
		return refuse("it exists and was not made for this Service: delete it, or name another")
	case stored.GetAnnotations()[issuedFor] == digest:
		if due, err := time.Parse(time.RFC3339, stored.GetAnnotations()[renewal]); err == nil && now.Before(due) {
			p.AgainAt(due)
			return p
		}
	}
	secret, whole := stored.(*corev1.Secret)
	if p.Confirm = presence == view.Found && !whole; p.Confirm {
		return p
	}
	certificate, private, expires, err := issue(hosts)
	if err != nil {
		return refuse(err.Error())
	}
	write := core.Secret.Update
	if secret = secret.DeepCopy(); !whole {
		write, secret = core.Secret.Create, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Type: corev1.SecretTypeTLS}
	}
	secret.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}}
	secret.Data = map[string][]byte{corev1.TLSCertKey: slices.Concat(certificate, authority), corev1.TLSPrivateKeyKey: private}
	due := now.Add(max(expires.Sub(now)/2, time.Minute))
	for name, value := range map[string]string{
		serviceName: service.Name, issuedFor: digest, expiry: expires.UTC().Format(time.RFC3339), renewal: due.UTC().Format(time.RFC3339),
	} {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, name, value)
	}
	p.Write(write(secret))
	return p
}

type NotIssued struct{ Secret, Cause string }

func (NotIssued) Code() reason.Code { return "ServingCertificateNotIssued" }
func (r NotIssued) Message() string { return r.Explain() }
func (r NotIssued) Explain() string {
	return fmt.Sprintf("No certificate is put in Secret %q: %s.", r.Secret, r.Cause)
}
