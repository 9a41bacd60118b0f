package podspec

import (
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	podresource "k8s.io/component-helpers/resource"

	"github.com/wherry-io/wherry/internal/kinds/check"
)

// ContainerResource is the rule for the name of a resource that a container asks for.
func ContainerResource(value string) []string {
	name := corev1.ResourceName(value)
	switch faults := check.LabelKey(value); {
	case len(faults) > 0:
		return faults
	case !strings.Contains(value, "/") && !isCPUOrMemory(name) && !isHugePages(name) && name != corev1.ResourceEphemeralStorage:
		return []string{"must be a standard resource for containers (cpu, memory, ephemeral-storage, hugepages-SIZE) or have a domain"}
	case !check.IsNativeResource(name) && strings.HasPrefix(value, corev1.DefaultResourceRequestsPrefix):
		return []string{`an extended resource's name may not start with "requests."`}
	}
	return nil
}

// Overcommits reports whether a request for a resource may be below its limit.
func Overcommits(name corev1.ResourceName) bool {
	return check.IsNativeResource(name) && !isHugePages(name)
}

func podResource(value string) []string {
	if !podresource.IsSupportedPodLevelResource(corev1.ResourceName(value)) {
		return []string{"only cpu, memory and hugepages-SIZE can be set for a pod as a whole"}
	}
	return check.LabelKey(value)
}

func (r *rules) validateResources(at check.At, resources *corev1.ResourceRequirements, validName check.Rule) {
	validateAmounts(at.Child("limits"), resources.Limits, validName)
	validateAmounts(at.Child("requests"), resources.Requests, validName)
	for name, request := range check.Sorted(resources.Requests) {
		limit, limited := resources.Limits[name]
		overcommits := Overcommits(name)
		switch {
		case !overcommits && !limited:
			at.Child("limits").Required(fmt.Sprintf("%s cannot be overcommitted, so it needs a limit equal to its request", name))
		case !overcommits && !request.Equal(limit):
			at.Child("requests").Invalid(request.String(), fmt.Sprintf("must be equal to %s limit of %s", name, &limit))
		case limited && request.Cmp(limit) > 0:
			at.Child("requests").Invalid(request.String(), fmt.Sprintf("must be less than or equal to %s limit of %s", name, &limit))
		}
	}
	if mentions(resources, isHugePages) && !mentions(resources, isCPUOrMemory) {
		at.Forbidden("huge pages need cpu or memory to be set too")
	}
	var used check.Unique[string]
	for at, claim := range check.Each(at.Child("claims"), resources.Claims) {
		if !at.Given(claim.Name) {
			continue
		}
		at.Child("request").May(claim.Request, check.DNSLabel)
		used.Add(at, path.Join(claim.Name, claim.Request))
		if !r.claims.Has(claim.Name) {
			at.NotFound(claim.Name)
		}
	}
}

// ValidateResources is for those of a container that is yet to be made.
func ValidateResources(at check.At, resources *corev1.ResourceRequirements) {
	(&rules{}).validateResources(at, resources, ContainerResource)
}

func mentions(resources *corev1.ResourceRequirements, chosen func(corev1.ResourceName) bool) bool {
	for _, list := range []corev1.ResourceList{resources.Limits, resources.Requests} {
		for name := range list {
			if chosen(name) {
				return true
			}
		}
	}
	return false
}

func validateAmounts(at check.At, amounts corev1.ResourceList, validName check.Rule) {
	for name, amount := range check.Sorted(amounts) {
		at := at.Key(string(name))
		at.Is(string(name), validName)
		check.Quantity(at, name, amount)
		if size, huge := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix); huge {
			page, err := check.ParseQuantity(size)
			if err != nil || page.Value() <= 0 || amount.Value()%page.Value() != 0 {
				at.Invalid(amount.String(), "must be a whole number of pages of "+size)
			}
		}
	}
}

// ValidateOverhead validates what a pod's sandbox uses, as a pod or its RuntimeClass states it.
func ValidateOverhead(at check.At, overhead corev1.ResourceList) {
	new(rules).validateResources(at, &corev1.ResourceRequirements{Limits: overhead}, ContainerResource)
}

func (r *rules) validatePodResources(spec check.At) {
	ValidateOverhead(spec.Child("overhead"), r.spec.Overhead)
	whole, at := r.spec.Resources, spec.Child("resources")
	if whole == nil {
		return
	}
	if len(whole.Claims) > 0 {
		at.Child("claims").Forbidden("only containers use claims")
	}
	r.validateResources(at, &corev1.ResourceRequirements{Limits: whole.Limits, Requests: whole.Requests}, podResource)
	for name, sum := range check.Sorted(podresource.AggregateContainerRequests(&corev1.Pod{Spec: *r.spec}, podresource.PodResourcesOptions{})) {
		if request, set := whole.Requests[name]; set && sum.Cmp(request) > 0 {
			at.Child("requests").Key(string(name)).Invalid(request.String(), fmt.Sprintf("must be at least the %s that the containers request", &sum))
		}
	}
	for i, c := range r.spec.Containers {
		for name, own := range check.Sorted(c.Resources.Limits) {
			if limit, set := whole.Limits[name]; set && own.Cmp(limit) > 0 {
				at.Child("containers").Index(i).Key(string(name)).Child("limits").
					Invalid(own.String(), fmt.Sprintf("must be less than or equal to the pod's limit of %s", &limit))
			}
		}
	}
}

func (r *rules) validateClaims(at check.At) {
	for at, claim := range check.Each(at, r.spec.ResourceClaims) {
		at.Child("name").Needs(claim.Name, check.DNSLabel)
		r.claims.Add(at.Child("name"), claim.Name)
		at.Child("resourceClaimName").IfSet(claim.ResourceClaimName, check.DNSSubdomain)
		at.Child("resourceClaimTemplateName").IfSet(claim.ResourceClaimTemplateName, check.DNSSubdomain)
		if check.CountTrue(claim.ResourceClaimName != nil, claim.ResourceClaimTemplateName != nil) != 1 {
			at.Invalid(claim.Name, "must have exactly one of `resourceClaimName` and `resourceClaimTemplateName`")
		}
	}
}

func (r *rules) validateResizePolicy(at check.At, policies []corev1.ContainerResizePolicy) {
	var names check.Unique[corev1.ResourceName]
	for i, policy := range policies {
		names.Add(at.Index(i), policy.ResourceName)
		check.OneOf(at, policy.ResourceName, corev1.ResourceCPU, corev1.ResourceMemory)
		check.OneOf(at, policy.RestartPolicy, corev1.NotRequired, corev1.RestartContainer)
		if r.spec.RestartPolicy == corev1.RestartPolicyNever && policy.RestartPolicy == corev1.RestartContainer {
			at.Invalid(policy.RestartPolicy, "must be 'NotRequired' when the pod's `restartPolicy` is 'Never'")
		}
	}
}
