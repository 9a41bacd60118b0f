package why

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

var namedImageUser = regexp.MustCompile(`non-numeric user \(([^)]*)\)`)

func runsAsRoot(c *suspect) *draft {
	security := podlife.Security(c.pod, c.Container)
	if !ptr.Deref(security.RunAsNonRoot, false) {
		return nil
	}
	field := world.Path{"securityContext", "runAsUser"}
	d := &draft{code: "RunsAsRoot", cause: c.at(field...), advice: "Set runAsUser to a number other than 0."}
	if c.SecurityContext == nil || c.SecurityContext.RunAsNonRoot == nil {
		d.evidence = []string{"runAsNonRoot is set for the whole pod, and so holds for each container and init container."}
	}
	// The user that the pod's other containers have is the likeliest to own their shared files.
	user := int64(65534)
	for other := range podlife.Containers(c.pod) {
		if uid := ptr.Deref(podlife.Security(c.pod, other).RunAsUser, 0); uid != 0 {
			user = uid
		}
	}
	d.remedies = c.set(fmt.Sprintf("Run it as user %d, if its program needs no other.", user), user, field...)
	if security.RunAsUser != nil {
		if *security.RunAsUser != 0 {
			return nil
		}
		d.summary = c.who() + " has runAsUser 0, which runAsNonRoot forbids."
		// Someone asked for root, so the program may well need it.
		d.remedies = guessed(c.set(fmt.Sprintf("Run it as user %d. If it needs root, set runAsNonRoot to false for this container.", user), user, field...))
		return c.surely(d)
	}
	if !c.waits("CreateContainerConfigError") || !strings.Contains(c.status.State.Waiting.Message, "runAsNonRoot") {
		return nil
	}
	d.summary = fmt.Sprintf("%s has runAsNonRoot and no runAsUser, and image %s runs as root.", c.who(), c.Image)
	if m := namedImageUser.FindStringSubmatch(c.status.State.Waiting.Message); m != nil {
		d.summary = fmt.Sprintf("%s has runAsNonRoot and no runAsUser, and image %s gives its user by the non-numeric name %s, which the node cannot check.", c.who(), c.Image, m[1])
		if uid, known := map[string]int64{"nobody": 65534, "nonroot": 65532}[m[1]]; known {
			d.remedies = c.set(fmt.Sprintf("Give the number of that user, %d.", uid), uid, field...)
		} else {
			d.remedies, d.advice = nil, "Set runAsUser to the number that this user has in the image's /etc/passwd."
		}
	}
	return c.observed(d)
}

// user is 0 also when only the image knows.
func (c *suspect) user() int64 {
	if user := c.status.User; user != nil && user.Linux != nil {
		return user.Linux.UID
	}
	return ptr.Deref(podlife.Security(c.pod, c.Container).RunAsUser, 0)
}

func (c *suspect) hasFSGroup() bool {
	return c.pod.Spec.SecurityContext != nil && c.pod.Spec.SecurityContext.FSGroup != nil
}

func (c *suspect) setFSGroup() func() []remedy {
	return c.patch(fmt.Sprintf("Set fsGroup to %d, which gives the pod's volumes to that group.", c.user()), func(_, spec world.Path) []fix.Change {
		return []fix.Change{fix.Set(spec.Child("securityContext", "fsGroup"), c.user())}
	})
}

func fileModeDecimal(c *suspect) *draft {
	for i := range c.mounts {
		m := &c.mounts[i]
		for _, file := range m.files {
			// Larger ones, such as 644, are refused outright.
			if !slices.Contains([]fs.FileMode{400, 440, 444, 500}, file.Mode) {
				continue
			}
			meant, _ := strconv.ParseInt(strconv.Itoa(int(file.Mode)), 8, 32)
			at := c.s.blame(c.pod, m.modeField(file.Path))
			return c.likely(&draft{
				code: "FileModeDecimal", cause: at, subject: m.Name, remedies: c.setMode(m, file.Path, int32(meant)),
				summary: fmt.Sprintf("%s gives the files of %s the mode %d, which is decimal and means %04o; octal %04o is %d.",
					named(at.key), m.origin(), file.Mode, file.Mode, meant, meant),
			}, c.failing())
		}
	}
	return nil
}

func fileUnreadable(c *suspect) *draft {
	user := c.user()
	if user == 0 || c.hasFSGroup() {
		return nil
	}
	// A user that the image does not know is in group 0, which owns the files.
	readable := fs.FileMode(0o004)
	if ptr.Deref(podlife.Security(c.pod, c.Container).RunAsGroup, 0) == 0 && !c.failing() {
		readable |= 0o040
	}
	for i := range c.mounts {
		m := &c.mounts[i]
		for _, file := range m.files {
			if file.Mode&readable != 0 || file.UID == user || file.Token != nil || m.SubPath != "" && !pathWithin(file.Path, m.SubPath) {
				continue
			}
			return c.likely(&draft{
				code: "FileUnreadable", cause: c.s.blame(c.pod, m.modeField(file.Path)), remedies: c.setFSGroup(),
				summary: fmt.Sprintf("%s has no permission to read %s of %s: it has runAsUser %d and no fsGroup, and the file is root's, with mode %04o.",
					c.who(), path.Join(m.MountPath, strings.TrimPrefix(file.Path, m.SubPath)), m.origin(), user, file.Mode),
			}, c.failing())
		}
	}
	return nil
}

var loggedPath = regexp.MustCompile(`(?:^|[\s'"‘(=])(/[\w.@+/-]*\w)`)

// pathInLog takes the last path of a line, since the first is often the program's own.
func pathInLog(line string) string {
	all := loggedPath.FindAllStringSubmatch(line, -1)
	if len(all) == 0 {
		return ""
	}
	return path.Clean(all[len(all)-1][1])
}

// writeRefused looks at the paths that the log says cannot be written, and at those that the command writes.
func writeRefused(c *suspect) *draft {
	if line := c.said("read-only file system", "permission denied", "operation not permitted"); line != "" && c.failing() {
		if name := pathInLog(line); name != "" {
			readOnly := strings.Contains(strings.ToLower(line), "read-only")
			program := ""
			if holdsAny(line, "mkdir", "create directory") {
				program = "mkdir"
			}
			if d := c.readOnlyAt(name, program); d != nil && readOnly {
				return c.observed(d)
			}
			if d := c.notOwnedAt(name); d != nil && !readOnly {
				return c.underConstraint(c.observed(d))
			}
		}
	}
	// A log that tells of something else outweighs a guess from the command.
	borneOut := c.failing() && c.startError() == "" && len(c.logs) == 0
	for _, step := range c.steps {
		for _, name := range step.writes() {
			// Making a folder that is there already writes nothing.
			if step.guarded || step.program() == "mkdir" && slices.ContainsFunc(c.mounts, func(m mounted) bool { return pathWithin(m.MountPath, name) }) {
				continue
			}
			if d := c.readOnlyAt(name, step.program()); d != nil {
				return c.likely(d, borneOut)
			}
			if d := c.notOwnedAt(name); d != nil && borneOut {
				d = c.underConstraint(c.observed(d))
				d.basis = report.Inferred
				return d
			}
		}
	}
	return nil
}

// readOnlyAt takes the program that writes, if it is known.
func (c *suspect) readOnlyAt(name, program string) *draft {
	m := c.mountAt(name)
	switch {
	case m == nil && c.SecurityContext != nil && ptr.Deref(c.SecurityContext.ReadOnlyRootFilesystem, false):
		folder := path.Dir(name)
		if pathWithin(name, "/tmp") {
			folder = "/tmp"
		} else if program == "mkdir" || folder == "/" {
			folder = name
		}
		d := &draft{
			code: "RootFilesystemReadOnly", cause: c.at("securityContext", "readOnlyRootFilesystem"),
			summary: fmt.Sprintf("%s writes to %s, but has readOnlyRootFilesystem and no volume at %s.", c.who(), name, folder),
			advice:  "Write to a volume, such as an emptyDir.",
		}
		if slices.Contains(systemFolders, folder) || folder == name && program != "mkdir" && folder != "/tmp" {
			return d
		}
		volume := "scratch-" + strconv.Itoa(len(c.pod.Spec.Volumes))
		if !slices.ContainsFunc(c.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == "scratch" }) {
			volume = "scratch"
		}
		d.remedies = c.patch("Mount an emptyDir at "+folder+".", func(container, spec world.Path) []fix.Change {
			return []fix.Change{
				fix.Append(spec.Child("volumes"), map[string]any{"name": volume, "emptyDir": struct{}{}}),
				fix.Append(container.Child("volumeMounts"), corev1.VolumeMount{Name: volume, MountPath: folder}),
			}
		})
		// Elsewhere, the mount may hide files that the program needs.
		if folder != "/tmp" && program != "mkdir" {
			d.remedies = guessed(d.remedies)
		}
		return d
	case m == nil:
		return nil
	}
	d := &draft{code: "MountReadOnly", cause: c.at(m.field...)}
	claim := m.volume.PersistentVolumeClaim
	switch {
	case podlife.HoldsFiles(m.volume):
		d.summary = fmt.Sprintf("%s writes to %s, in the mount of %s at %s, which is always read-only.", c.who(), name, m.origin(), m.MountPath)
		d.advice = "Have an init container copy the files to an emptyDir and mount that, or write elsewhere."
		return d
	case m.ReadOnly:
		d.cause = c.at(m.field.Child("readOnly")...)
	case claim != nil && claim.ReadOnly:
		d.cause = c.s.blame(c.pod, m.volumeField.Child("persistentVolumeClaim", "readOnly"))
	default:
		return nil
	}
	d.summary = fmt.Sprintf("%s writes to %s, but volume %s is mounted at %s with readOnly.", c.who(), name, m.Name, m.MountPath)
	d.remedies = func() []remedy {
		if !d.cause.written {
			return nil
		}
		return []remedy{offer("Mount it for writing.")(c.s.editor.Patch(d.cause.key, fix.Remove(d.cause.path))).risky("This lets the container change the volume's data.")}
	}
	return d
}

func (c *suspect) notOwnedAt(name string) *draft {
	user, m := c.user(), c.mountAt(name)
	d := &draft{code: "WriteDenied"}
	switch {
	case user == 0, pathWithin(name, "/tmp") && m == nil, m != nil && (m.volume.EmptyDir != nil || podlife.HoldsFiles(m.volume)):
		return nil
	case m == nil:
		d.cause, d.advice = c.at("securityContext", "runAsUser"), "Mount an emptyDir there, or run as the user that owns it in the image."
		d.summary = fmt.Sprintf("%s has runAsUser %d, and so no permission for %s, which is the image's and in no volume.", c.who(), user, name)
	case m.volume.HostPath != nil || m.volume.NFS != nil || c.hasFSGroup():
		d.cause, d.advice = c.at(m.field...), "Change the owner where the volume is kept, or with chown in an init container that runs as root."
		d.summary = fmt.Sprintf("%s has runAsUser %d, and no permission for %s in volume %s.", c.who(), user, name, m.Name)
		d.evidence = []string{"fsGroup does not change the owner of hostPath or NFS volumes."}
	default:
		d.cause, d.remedies = c.s.blame(c.pod, world.Path{"spec", "securityContext", "fsGroup"}), guessed(c.setFSGroup())
		d.summary = fmt.Sprintf("%s has runAsUser %d and no fsGroup, and so no permission for %s: volume %s starts out as root's.", c.who(), user, name, m.Name)
		d.evidence = []string{"If the volume is a hostPath or NFS one, fsGroup has no effect: chown it in an init container."}
	}
	return d
}

// portPrivileged is never sure: some runtimes let any user open any port.
func portPrivileged(c *suspect) *draft {
	const firstOpenPort = 1024
	var capabilities corev1.Capabilities
	if c.SecurityContext != nil {
		capabilities = ptr.Deref(c.SecurityContext.Capabilities, capabilities)
	}
	dropped := slices.Contains(capabilities.Drop, "ALL") || slices.Contains(capabilities.Drop, "NET_BIND_SERVICE")
	if c.well || c.user() == 0 && !dropped || slices.Contains(capabilities.Add, "NET_BIND_SERVICE") && (c.user() == 0 || !c.crashing()) {
		return nil
	}
	const sysctl = "net.ipv4.ip_unprivileged_port_start"
	if shared := c.pod.Spec.SecurityContext; shared != nil && slices.ContainsFunc(shared.Sysctls, func(s corev1.Sysctl) bool { return s.Name == sysctl }) {
		return nil
	}
	line := strings.ToLower(c.said("permission denied", "eacces"))
	logged := holdsAny(line, "bind", "listen")
	var ports []int32
	for _, l := range listeningOf(c.Container).listeners {
		ports = append(ports, l.port)
	}
	for _, port := range c.Ports {
		if logged {
			ports = append(ports, port.ContainerPort)
		}
	}
	i := slices.IndexFunc(ports, func(port int32) bool { return port < firstOpenPort })
	if i < 0 || len(c.logs) > 0 && !logged {
		return nil
	}
	lacks := "drops the capability NET_BIND_SERVICE"
	if c.user() != 0 {
		lacks = fmt.Sprintf("has runAsUser %d, so it is non-root and without NET_BIND_SERVICE", c.user())
	}
	d := &draft{
		code: "PortPrivileged", cause: c.at("securityContext"), advice: "Listen on a port from 1024 up.",
		summary: fmt.Sprintf("%s opens port %d, a privileged one below 1024, and %s.", c.who(), ports[i], lacks),
	}
	if !c.pod.Spec.HostNetwork {
		d.remedies = c.patch("Let the pod open low ports, or else listen on one from 1024 up.", func(_, spec world.Path) []fix.Change {
			return []fix.Change{fix.Append(spec.Child("securityContext", "sysctls"), corev1.Sysctl{Name: sysctl, Value: "0"})}
		})
	}
	return c.underConstraint(c.likely(d, c.crashing() && c.startError() == ""))
}
