// Package podnet works out the names that a pod knows: its own, /etc/hosts and its resolvers.
package podnet

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/records"
	"github.com/wherry-io/wherry/internal/resolvconf"
)

const (
	maxLabel    = 63
	maxHostname = 64
	// The C library reads no more than these.
	maxServers  = 3
	maxSearches = 32
)

// Site is the node and the cluster that a pod is in.
type Site struct {
	// Root is the node's root file system, and ResolvConf a path in it.
	Root       fs.FS
	ResolvConf string
	// Domain is empty for cluster.local.
	Domain string
}

func (s Site) domain() string { return cmp.Or(s.Domain, records.Domain) }

func (s Site) names(pod *corev1.Pod) (short, full string) {
	if override := pod.Spec.HostnameOverride; override != nil && *override != "" {
		return *override, ""
	}
	short = cmp.Or(pod.Spec.Hostname, pod.Name)
	if len(short) > maxLabel {
		short = strings.TrimRight(short[:maxLabel], "-.")
	}
	if pod.Spec.Subdomain != "" {
		full = strings.Join([]string{short, pod.Spec.Subdomain, pod.Namespace, "svc", s.domain()}, ".")
	}
	return short, full
}

// Hostname is empty for a pod that shares the node's.
func (s Site) Hostname(pod *corev1.Pod) (string, error) {
	short, full := s.names(pod)
	switch {
	case pod.Spec.HostNetwork:
		return "", nil
	case full == "" || pod.Spec.SetHostnameAsFQDN == nil || !*pod.Spec.SetHostnameAsFQDN:
		return short, nil
	case len(full) > maxHostname:
		return "", fmt.Errorf("FQDN %s is too long (%d characters is the max, %d characters requested)", full, maxHostname, len(full))
	}
	return full, nil
}

// Hosts returns a pod's /etc/hosts.
func (s Site) Hosts(pod *corev1.Pod, ip string) ([]byte, error) {
	var out bytes.Buffer
	if pod.Spec.HostNetwork {
		own, err := fs.ReadFile(s.Root, "etc/hosts")
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		fmt.Fprintf(&out, "# Kubernetes-managed hosts file (host network).\n%s\n", bytes.TrimRight(own, "\n"))
	} else {
		short, full := s.names(pod)
		fmt.Fprintf(&out, "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n%s\t%s\n",
			ip, strings.TrimSpace(full+"\t"+short))
	}
	if len(pod.Spec.HostAliases) > 0 {
		out.WriteString("\n# Entries added by HostAliases.\n")
	}
	for _, alias := range pod.Spec.HostAliases {
		fmt.Fprintf(&out, "%s\t%s\n", alias.IP, strings.Join(alias.Hostnames, "\t"))
	}
	return out.Bytes(), nil
}

// Resolver is the content of a resolv.conf.
type Resolver = resolvconf.File

// ResolverOf returns a pod's resolver. server is the cluster's.
func (s Site) ResolverOf(pod *corev1.Pod, server netip.Addr) (Resolver, error) {
	var r Resolver
	if pod.Spec.DNSPolicy != corev1.DNSNone {
		var err error
		if r, err = s.nodeResolver(pod.Spec.HostNetwork); err != nil {
			return r, err
		}
	}
	if policy := pod.Spec.DNSPolicy; policy == corev1.DNSClusterFirstWithHostNet || policy == corev1.DNSClusterFirst && !pod.Spec.HostNetwork {
		searches := []string{pod.Namespace + ".svc." + s.domain(), "svc." + s.domain(), s.domain()}
		r = Resolver{Servers: []string{server.String()}, Searches: append(searches, r.Searches...), Options: []string{"ndots:5"}}
	}
	if own := pod.Spec.DNSConfig; own != nil {
		r.Servers, r.Searches = append(r.Servers, own.Nameservers...), append(r.Searches, own.Searches...)
		for _, option := range own.Options {
			r.Options = slices.DeleteFunc(r.Options, func(other string) bool {
				name, _, _ := strings.Cut(other, ":")
				return name == option.Name
			})
			if option.Value != nil && *option.Value != "" {
				option.Name += ":" + *option.Value
			}
			r.Options = append(r.Options, option.Name)
		}
	}
	r.Servers, r.Searches = firstDistinct(r.Servers, maxServers), firstDistinct(r.Searches, maxSearches)
	return r, nil
}

func firstDistinct(all []string, limit int) []string {
	var kept []string
	for _, one := range all {
		if len(kept) < limit && !slices.Contains(kept, one) {
			kept = append(kept, one)
		}
	}
	return kept
}

// nodeResolver looks past a resolver on loopback, which a pod with its own network cannot reach,
// to the servers that systemd-resolved forwards to.
func (s Site) nodeResolver(hostNetwork bool) (Resolver, error) {
	r, err := resolvconf.Read(s.Root, s.ResolvConf)
	if err != nil || hostNetwork || len(r.Servers) == 0 {
		return r, err
	}
	r.Servers = slices.DeleteFunc(r.Servers, func(server string) bool {
		address, err := netip.ParseAddr(server)
		return err == nil && address.IsLoopback()
	})
	if len(r.Servers) == 0 {
		if behind, err := resolvconf.Read(s.Root, "run/systemd/resolve/resolv.conf"); err == nil && len(behind.Servers) > 0 {
			return behind, nil
		}
	}
	return r, nil
}
