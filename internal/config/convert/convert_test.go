package convert

import (
	"strings"
	"testing"

	"github.com/wherry-io/wherry/internal/config"
)

const kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"

// Whatever the input holds, the result is a file that wherry accepts.
func FuzzConvert(f *testing.F) {
	for _, seed := range []string{
		kubelet + "maxPods: 900\nimageGCLowThresholdPercent: 99\nevictionHard: [a]\nregisterWithTaints: [{key: a}, 7]",
		kubelet + "a: &a {cpu: 1}\nsystemReserved: {<<: *a}\nkubeReserved: *a\nallowedUnsafeSysctls: [kernel.panic]",
		`{"kubeletconfig": {"maxPods": 110, "authentication": true}}`,
		"apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\ncontrolPlaneEndpoint: 'https://x'\napiServer: {extraArgs: [{name: bind-address, value: '::'}, a, {}]}",
		"apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\ncontrolPlane: {localAPIEndpoint: {bindPort: 99999}}",
		"kind: ConfigMap\ndata: {a: 'kind: ConfigMap'}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		result, err := Convert([]Input{{"in.yaml", text}})
		if err != nil {
			if !strings.HasPrefix(err.Error(), "in.yaml:") {
				t.Fatalf("the error does not name the input: %v", err)
			}
			return
		}
		if _, err := config.Parse("out.yaml", result.Text); err != nil {
			t.Fatalf("%v in:\n%s", err, result.Text)
		}
	})
}

func TestAValueThatWherryRefusesIsLostAlone(t *testing.T) {
	result, err := Convert([]Input{{"in.yaml", []byte(kubelet + "containerLogMaxFiles: 3\nmaxPods: 900\n")}})
	if err != nil || string(result.Text) != "version: 1\nnode:\n  containerLogMaxFiles: 3\n" {
		t.Fatalf("got %s, %v", result.Text, err)
	}
	if len(result.Lost) != 1 || !strings.HasPrefix(result.Lost[0].String(), "in.yaml:4: maxPods: node.maxPods is 900") {
		t.Errorf("lost %v", result.Lost)
	}
}
