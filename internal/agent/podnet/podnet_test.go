package podnet

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func podOf(t *testing.T, name, spec string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{}
	pod.Name, pod.Namespace = name, "ns"
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestResolver(t *testing.T) {
	const plain = "\ufeffnameserver 192.0.2.1 # one\r\n; nothing\r\nsearch a.test .\r\noptions ndots:1 edns0\r\n"
	for _, c := range []struct{ node, spec, want string }{
		{plain, "dnsPolicy: Default", "{[192.0.2.1] [a.test] [ndots:1 edns0]}"},
		{plain, "dnsPolicy: ClusterFirst", "{[10.96.0.10] [ns.svc.cluster.local svc.cluster.local cluster.local a.test] [ndots:5]}"},
		{plain, "{dnsPolicy: ClusterFirst, hostNetwork: true}", "{[192.0.2.1] [a.test] [ndots:1 edns0]}"},
		{"", "{dnsPolicy: ClusterFirstWithHostNet, hostNetwork: true}", "{[10.96.0.10] [ns.svc.cluster.local svc.cluster.local cluster.local] [ndots:5]}"},
		{plain, "{dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.9]}}", "{[192.0.2.9] [] []}"},
		{
			plain, "dnsConfig: {nameservers: [192.0.2.1, 192.0.2.2, 192.0.2.3, 192.0.2.4], searches: [b.test], options: [{name: ndots, value: '5'}]}",
			"{[192.0.2.1 192.0.2.2 192.0.2.3] [a.test b.test] [edns0 ndots:5]}",
		},
		{"nameserver 127.0.0.53", "{}", "{[192.0.2.53] [] []}"},
		{"nameserver 127.0.0.53", "hostNetwork: true", "{[127.0.0.53] [] []}"},
		{"", "{}", "{[] [] []}"},
	} {
		node := fstest.MapFS{"etc/resolv.conf": {Data: []byte(c.node)}, "run/systemd/resolve/resolv.conf": {Data: []byte("nameserver 192.0.2.53")}}
		if got, err := (Site{Root: node, ResolvConf: "etc/resolv.conf"}).ResolverOf(podOf(t, "p", c.spec), netip.MustParseAddr("10.96.0.10")); fmt.Sprint(got) != c.want || err != nil {
			t.Errorf("%q on %q: got %v, %v; want %s", c.spec, c.node, got, err, c.want)
		}
	}
}

func TestHostname(t *testing.T) {
	long := strings.Repeat("a", 62)
	for _, c := range []struct{ name, spec, want string }{
		{long + "-b", "{}", long},
		{"p", "{subdomain: s, setHostnameAsFQDN: true}", "p.s.ns.svc.cluster.local"},
		{"p", "{hostname: h, hostnameOverride: other.test}", "other.test"},
	} {
		if got, err := (Site{}).Hostname(podOf(t, c.name, c.spec)); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c.spec, got, err, c.want)
		}
	}
	if got, err := (Site{}).Hostname(podOf(t, long, "{subdomain: s, setHostnameAsFQDN: true}")); err == nil {
		t.Errorf("%q is longer than the kernel allows", got)
	}
}
