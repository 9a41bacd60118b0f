//go:build linux

package agent

import (
	"cmp"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/wherry-io/wherry/internal/version"
)

// describeMachine returns the capacity and the facts of this machine. podDir is on the disk that pods write to.
func describeMachine(podDir string) (corev1.NodeStatus, error) {
	var system unix.Sysinfo_t
	var names unix.Utsname
	var disk unix.Statfs_t
	if err := cmp.Or(unix.Sysinfo(&system), unix.Uname(&names), unix.Statfs(podDir, &disk)); err != nil {
		return corev1.NodeStatus{}, os.NewSyscallError("measure the machine", err)
	}
	return corev1.NodeStatus{
		Capacity: corev1.ResourceList{
			corev1.ResourceCPU:              *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
			corev1.ResourceMemory:           *resource.NewQuantity(int64(system.Totalram)*int64(system.Unit), resource.BinarySI),
			corev1.ResourceEphemeralStorage: *resource.NewQuantity(int64(disk.Blocks)*int64(disk.Bsize), resource.BinarySI),
		},
		NodeInfo: corev1.NodeSystemInfo{
			MachineID: fact("/etc/machine-id"), SystemUUID: fact("/sys/class/dmi/id/product_uuid"), BootID: fact("/proc/sys/kernel/random/boot_id"),
			KernelVersion: unix.ByteSliceToString(names.Release[:]), OSImage: distribution(),
			KubeletVersion: version.Kubernetes, OperatingSystem: runtime.GOOS, Architecture: runtime.GOARCH,
		},
	}, nil
}

// fact is empty on a machine that does not tell.
func fact(file string) string {
	text, _ := os.ReadFile(file)
	return strings.TrimSpace(string(text))
}

func distribution() string {
	for line := range strings.Lines(cmp.Or(fact("/etc/os-release"), fact("/usr/lib/os-release"))) {
		if name, found := strings.CutPrefix(line, "PRETTY_NAME="); found {
			return strings.Trim(name, "\"'\r\n")
		}
	}
	return "Linux"
}
