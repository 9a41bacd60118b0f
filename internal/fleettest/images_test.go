//go:build linux && cgo

package fleettest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/crypto/bcrypt"

	"github.com/wherry-io/wherry/internal/fleettest"
	"github.com/wherry-io/wherry/internal/image/imagetest"
)

// elsewhere is a registry of another's, on the server's loopback. It wants a password.
const elsewhere, elsewhereLogin = "127.0.0.1:5001", "user:sesame"

// imageUser runs oc and skopeo on a server.
type imageUser struct {
	*testing.T
	fleet  *fleettest.Fleet
	server *fleettest.Machine
	cache  string
}

func newImageUser(t *testing.T) imageUser {
	for program, remedy := range map[string]string{"oc": "run scripts/install-oc", "skopeo": "install skopeo", "docker-registry": "install docker-registry"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("needs %s: %s", program, remedy)
		}
	}
	fleet := fleettest.New(t)
	return imageUser{t, fleet, fleet.Add("server"), t.TempDir()}
}

func (u imageUser) step(name string, step func(imageUser)) {
	u.Run(name, func(t *testing.T) {
		u.T = t
		step(u)
	})
}

// try returns all that a command line prints. Its words are separated by spaces.
func (u imageUser) try(line string) (string, error) {
	words := strings.Fields(line)
	before := map[string][]string{
		"oc":     {"--kubeconfig", filepath.Join(u.server.DataDir, "kubeconfig"), "--cache-dir", u.cache},
		"skopeo": {"--insecure-policy"},
		"why":    {"why", "--data-dir", u.server.DataDir},
	}[words[0]]
	program := strings.Replace(words[0], "why", "wherry", 1)
	return u.server.Try("sh", slices.Concat([]string{"-c", `exec "$@" 2>&1`, "-", program}, before, words[1:])...)
}

func (u imageUser) run(line, pattern string) string {
	u.Helper()
	said, err := u.try(line)
	if err != nil {
		u.Fatalf("%s: %v: %s", line, err, said)
	}
	expectText(u.T, said, pattern)
	return strings.TrimSpace(said)
}

func (u imageUser) refused(line, pattern string) {
	u.Helper()
	said, err := u.try(line)
	if err == nil {
		u.Errorf("%s succeeded with %q", line, said)
	}
	expectText(u.T, said, pattern)
}

// await does not mind how the command ends.
func (u imageUser) await(line, pattern string) string {
	u.Helper()
	return strings.TrimSpace(u.fleet.Eventually(pattern, func() (string, error) {
		said, _ := u.try(line)
		return said, nil
	}))
}

// greeter writes an image that serves a word on port 8080, and returns it as skopeo names it.
func (u imageUser) greeter(name, word string) string {
	return "docker-archive:" + imagetest.Archive(u.T, name, v1.Config{
		Env: []string{"PATH=/bin"}, ExposedPorts: map[string]struct{}{"8080/tcp": {}},
		Cmd: []string{"sh", "-c", "echo " + word + " | tee /tmp/index.html; trap exit TERM; httpd -f -p 8080 -h /tmp & wait"},
	}, imagetest.BusyboxLayer(u.T))
}

func (u imageUser) startElsewhere() (pid string) {
	hash, err := bcrypt.GenerateFromPassword([]byte("sesame"), bcrypt.MinCost)
	if err != nil {
		u.Fatal(err)
	}
	pid = u.server.Start(os.DevNull, "docker-registry", "serve", fileWith(u.T, fmt.Sprintf(
		"{version: 0.1, storage: {filesystem: {rootdirectory: %q}}, http: {addr: %q}, auth: {htpasswd: {realm: test, path: %q}}}",
		u.TempDir(), elsewhere, fileWith(u.T, "user:"+string(hash)+"\n"))))
	u.await("curl -s "+elsewhere+"/v2/", "UNAUTHORIZED")
	return pid
}

// publish pushes a greeter to the other registry, and returns its digest.
func (u imageUser) publish(name, word string) string {
	u.Helper()
	u.run("skopeo copy --dest-tls-verify=false --dest-creds "+elsewhereLogin+" "+u.greeter("made.test/"+name, word)+" docker://"+elsewhere+"/"+name, "")
	return u.run("skopeo inspect --tls-verify=false --creds "+elsewhereLogin+" --format {{.Digest}} docker://"+elsewhere+"/"+name, "^sha256:")
}

func (u imageUser) givePullSecret(namespace string) {
	u.Helper()
	u.run("oc -n "+namespace+" create secret docker-registry elsewhere --docker-username user --docker-password sesame --docker-server "+elsewhere, "created")
}

func (u imageUser) awaitGreeting(namespace, service, word string) {
	u.Helper()
	address := u.await("oc -n "+namespace+" get service "+service+" -o jsonpath={.spec.clusterIP}", `^[\d.]+$`)
	u.await("curl -sm1 "+address+":8080", "^"+word+"$")
}

// startContainerd sets one up as the manual says.
func (u imageUser) startContainerd(m *fleettest.Machine, registryIP, authority string) {
	const script = `mkdir -p /run/c/bin "/run/c/certs.d/$1" /var/lib/cni; mount -t tmpfs tmpfs /var/lib/cni; cd /run/c
ln -s /usr/lib*/cni/loopback bin/
printf 'server = "https://%s:5000"\nca = "ca.crt"\n[host]\n' "$2" >"certs.d/$1/hosts.toml"
echo "$3" >"certs.d/$1/ca.crt"`
	m.Run("sh", "-ec", script, "-", inside, registryIP, authority)
	m.Start(os.DevNull, "containerd", "--config", fileWith(u.T, `version = 2
root = "/run/c/root"
state = "/run/c/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "`+containerdSocket+`"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause.test/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/run/c/bin", conf_dir = "/run/c/net.d"}
registry = {config_path = "/run/c/certs.d"}
`))
	pause := imagetest.Busybox(u.T, "pause.test/pause:1", "sleep", "99999")
	u.fleet.Eventually("pause", func() (string, error) {
		return m.Try("ctr", "-a", containerdSocket, "-n", "k8s.io", "images", "import", pause)
	})
}

const (
	inside           = "image-registry.openshift-image-registry.svc:5000"
	containerdSocket = "/run/c/socket"
	imageOfTag       = " -o jsonpath={.image.dockerImageReference}"
)

func TestOcWorksWithImageStreams(t *testing.T) {
	t.Parallel()
	u := newImageUser(t)
	u.server.Wherry("up", "--detach")
	registry := u.startElsewhere()
	first := u.publish("team/app:1", "one")

	u.step("an import needs the pull secret", func(u imageUser) {
		u.refused("oc import-image app:1 --confirm --from "+elsewhere+"/team/app:1", `Unauthorized.*needs credentials`)
		u.refused("why", `error\[ImageImportFailed\].*refuses access`)
		u.givePullSecret("default")
		u.run("oc import-image app:1", `(?s)app imported.*Exposes Ports:\s+8080/tcp`)
		u.run("oc get is", `^NAME +IMAGE REPOSITORY +TAGS +UPDATED\napp +1 +.* ago`)
		u.run("oc get istag", `^NAME +IMAGE REFERENCE +UPDATED\napp:1 +`+elsewhere+"/team/app@"+first)
		u.run("oc describe is app", `tagged from `+elsewhere+`/team/app:1\s+\* `+elsewhere+"/team/app@"+first)
		u.run("oc describe istag app:1", `Command:\s+sh -c echo one`)
		u.run("oc get isimage app@"+first[7:19]+" -o name", "app@"+first)
		u.run("why", "")
	})
	second := u.publish("team/app:2", "two")
	u.step("a whole repository is imported", func(u imageUser) {
		u.run("oc import-image every --all --confirm --from "+elsewhere+"/team/app", "every imported")
		u.run("oc get istag every:2"+imageOfTag, second)
		u.refused("oc import-image every:9 --confirm --from "+elsewhere+"/team/app:9", "NotFound.*check the name and the tag")
		u.run("oc delete is every", "deleted")
	})
	u.step("an alias follows, and a tag stays", func(u imageUser) {
		u.run("oc tag --source docker --scheduled "+elsewhere+"/team/app:1 app:moving", "import .* periodically")
		u.run("oc tag --alias app:moving app:live", "set up to track")
		u.await("oc get istag app:live"+imageOfTag, first)
		u.run("oc tag app:moving other:fixed", "Tag other:fixed set to app@"+first)
		u.run("oc tag --source docker "+elsewhere+"/team/app:2 app:moving", "set to")
		u.await("oc get istag app:live"+imageOfTag, second)
		u.run("oc get istag other:fixed"+imageOfTag, first)
		u.run("oc annotate istag app:live note=kept", "annotated")
		u.run("oc get is app -o jsonpath={.spec.tags[*].annotations.note}", "^kept$")
		u.run("oc tag -d other:fixed", "Deleted tag")
		u.refused("oc get istag other:fixed", "NotFound")
		u.run("oc create istag other:made --from app:1", "created")
		u.refused("oc create istag other:made --from app:1", "already exists")
		u.run("oc get istag other:made"+imageOfTag, first)
	})
	u.step("a tag from another project takes the right to pull", func(u imageUser) {
		u.run("oc create namespace theirs", "created")
		u.run("oc -n theirs create rolebinding edit --clusterrole edit --user dev", "created")
		u.await("oc -n theirs auth can-i create imagestreams --as dev", "^yes")
		stream := fileWith(u.T, `{apiVersion: image.openshift.io/v1, kind: ImageStream, metadata: {name: copy}, spec: {tags: [
  {name: a, from: {kind: ImageStreamTag, namespace: default, name: "app:1"}}]}}`)
		u.refused("oc -n theirs --as dev create -f "+stream, `may not pull from default/app`)
		u.refused("oc -n theirs --as dev create istag copy:a --from default/app:1", `may not pull from default/app`)
		u.run("oc create rolebinding view --clusterrole view --user dev", "created")
		u.await("oc -n theirs --as dev create -f "+stream, "created")
		u.await("oc -n theirs get istag copy:a"+imageOfTag, first)
	})
	u.step("a loop is named, and its tags keep their image", func(u imageUser) {
		u.run("oc tag --alias app:live app:moving", `Warning: .*loop.*live -> moving -> live|Warning: .*loop.*moving -> live -> moving`)
		u.run("oc describe is app", "follow each other in a loop")
		u.run("oc get istag app:live"+imageOfTag, second)
		u.refused("why is/app", `warning\[ImageTagLoops\]`)
		u.run("oc tag -d app:moving app:live", "Deleted tag")
	})
	u.step("new-app runs a loaded image, and loading it again rolls it out", func(u imageUser) {
		load := func(word string) {
			u.server.Wherry("image", "load", strings.TrimPrefix(u.greeter(elsewhere+"/loaded:latest", word), "docker-archive:"))
		}
		load("near")
		u.run("oc import-image loaded --confirm --from "+elsewhere+"/loaded", "loaded imported")
		u.run("oc new-app --image-stream loaded", `(?s)deployment.apps "loaded" created.*service "loaded" created`)
		u.awaitGreeting("default", "loaded", "near")
		load("nearer")
		u.run("oc import-image loaded", "loaded imported")
		u.awaitGreeting("default", "loaded", "nearer")
	})
	u.step("a short name is looked up", func(u imageUser) {
		u.run("oc run plain --dry-run=server --image app:1 -o jsonpath={..image}", "^app:1$")
		u.run("oc set image-lookup app", "image lookup updated")
		u.run("oc create deployment short --image app:1 --dry-run=server -o jsonpath={..image}", first+"$")
		u.run("oc secrets link default elsewhere --for pull", "")
		u.run("oc run short --image app:1", "created")
		u.await("oc logs short", "^one$")
	})
	u.step("a registry that is gone costs no tag its image", func(u imageUser) {
		u.server.Signal("KILL", registry)
		u.await("oc import-image app:1", "ServiceUnavailable.*cannot be reached")
		u.run("oc get istag app:1"+imageOfTag, first)
		u.refused("why is/app", `(?s)warning\[ImageImportFailed\].*cannot be reached.*keeps its last image`)
		u.run("oc get pod short --no-headers", `1/1 +Running +0 `)
	})
}

func TestAPushRollsAnApplicationOut(t *testing.T) {
	t.Parallel()
	u := newImageUser(t)
	infra := u.fleet.Add("infra")
	settings := fileWith(t, `{version: 1, apiServer: {listen: "0.0.0.0:6443"}, registry: {enabled: true, listen: "0.0.0.0:5000",
  nodeSelector: {role: infra}, tolerations: [{key: reserved, operator: Exists}]}}`)
	u.server.Wherry("up", "--detach", "--config", settings)
	u.await("oc -n openshift-image-registry get events", "NoRegistryNode.*server lacks the labels role=infra")
	infra.Join(u.server, "--label", "role=infra", "--taint", "reserved=yes:NoSchedule")

	host, trust := infra.Address+":5000", t.TempDir()
	authority := u.run(`oc -n openshift-image-registry get service image-registry -o jsonpath={.metadata.annotations.wherry\.io/authority}`, "CERTIFICATE")
	if err := os.WriteFile(filepath.Join(trust, "ca.crt"), []byte(authority), 0o600); err != nil {
		t.Fatal(err)
	}
	u.await("curl -sm1 --cacert "+trust+"/ca.crt https://"+host+"/v2/", "UNAUTHORIZED")
	tokens := map[string]string{"stranger": "not-a-token"}
	for _, project := range []string{"shop", "rival"} {
		u.run("oc create namespace "+project, "created")
		u.run("oc -n "+project+" create serviceaccount builder", "created")
		u.run("oc -n "+project+" policy add-role-to-user system:image-builder -z builder", "added")
		tokens[project] = u.run("oc -n "+project+" create token builder", "")
	}
	tokens["reader"] = u.await("oc -n shop create token default", `^ey`)
	push := func(as, image, to string) string {
		return "skopeo copy --dest-cert-dir " + trust + " --dest-creds any:" + tokens[as] + " " + image + " docker://" + host + "/" + to
	}
	ask := func(verb, as, name string) string {
		return "skopeo " + verb + " --cert-dir " + trust + " --creds any:" + tokens[as] + " docker://" + host + "/" + name
	}
	one, two := u.greeter("made.test/app:1", "one"), u.greeter("made.test/app:2", "two")

	u.step("a push makes the stream, and the next rolls out", func(u imageUser) {
		u.run(push("shop", one, "shop/app:live"), "")
		u.run("oc -n shop get is", "^app +"+host+"/shop/app +live")
		u.run("oc -n shop registry info --public", "^"+host+"$")
		u.run("oc -n shop new-app --image-stream app:live", `service "app" created`)
		u.awaitGreeting("shop", "app", "one")
		u.run(push("shop", two, "shop/app:live"), "")
		u.awaitGreeting("shop", "app", "two")
		u.run("oc -n shop get pods -o jsonpath={..nodeName}", "^(server ?)+$")
	})
	u.step("without rights, nothing goes in or out", func(u imageUser) {
		u.refused(push("stranger", one, "shop/app:live"), "must be a valid token|authentication required")
		u.refused(push("reader", one, "shop/app:live"), "shop:default may not push to shop/app")
		u.refused(push("rival", one, "shop/app:live"), "denied|forbidden|Forbidden")
		u.refused(ask("inspect", "rival", "shop/app:live"), "rival:builder may not pull from shop/app")
		u.refused(push("shop", one, "shop/too/deep:1"), "PROJECT/STREAM|400")
		u.run("oc -n shop get is app -o jsonpath={.status.tags[*].items[*].image}", `^sha256:\w+ sha256:\w+$`)
		u.run(ask("list-tags", "reader", "shop/app"), `"live"`)
	})
	u.step("the registry's own node pulls, and another project once it may", func(u imageUser) {
		u.run(`oc -n rival run app --image `+inside+`/shop/app:live --overrides {"spec":{"nodeName":"infra"}}`, "created")
		u.await("why -n rival", `ImageStreamPullDenied`)
		u.run("oc -n rival delete pod app --now", "deleted")
		u.run("oc -n shop policy add-role-to-user system:image-puller system:serviceaccount:rival:default", "added")
		u.run(`oc -n rival run app --image `+inside+`/shop/app:live --image-pull-policy Always --overrides {"spec":{"nodeName":"infra"}}`, "created")
		u.await("oc -n rival logs app", "^two$")
	})
	u.step("a node on containerd pulls, once it is told where", func(u imageUser) {
		other := u.fleet.Add("other")
		u.startContainerd(other, u.run("oc -n openshift-image-registry get service image-registry -o jsonpath={.spec.clusterIP}", `^10\.`), authority)
		other.Join(u.server, "--runtime", containerdSocket, "--taint", "reserved=yes:NoSchedule")
		u.run(`oc -n shop run other --image `+inside+`/shop/app:live --overrides {"spec":{"nodeName":"other"}}`, "created")
		u.await("oc -n shop logs other", "^two$")
		other.Wherry("down", "--purge")
	})
	u.step("a tag into another project brings the image along", func(u imageUser) {
		u.run("oc tag shop/app:live rival/promoted:1", "set to")
		u.run("oc -n rival get istag promoted:1"+imageOfTag, "^"+inside+"/rival/promoted@")
		u.run(ask("inspect --config", "rival", "rival/promoted:1"), "echo two")
	})
	u.step("an imported image is pulled through, with the project's secret", func(u imageUser) {
		// Each of the two asks its own loopback.
		u.startElsewhere()
		u.publish("base:1", "far")
		onInfra := u
		onInfra.server = infra
		onInfra.startElsewhere()
		onInfra.publish("base:1", "far")
		u.givePullSecret("shop")
		u.run("oc -n shop import-image base:1 --confirm --reference-policy local --from "+elsewhere+"/base:1", "imported")
		image := u.run("oc -n shop get istag base:1"+imageOfTag, "^"+inside+"/shop/base@")
		u.run("oc -n shop run base --image "+image, "created")
		u.await("oc -n shop logs base", "^far$")
	})
	u.step("images outlast a power cut, and the registry's being off", func(u imageUser) {
		restart := func(file string) {
			u.server.SignalWherry("TERM")
			u.fleet.Eventually("is up", func() (string, error) { return u.server.TryWherry("up", "--detach", "--config", file) })
		}
		restart(fileWith(u.T, `{version: 1, apiServer: {listen: "0.0.0.0:6443"}}`))
		u.await("oc -n shop get is app --no-headers", "^app +live")
		u.await("curl -sSm1 https://"+host, "Failed to connect|refused")
		infra.PowerOff()
		infra.PowerOn()
		restart(settings)
		infra.Wherry("join", "--detach")
		u.await(ask("inspect --config", "shop", "shop/app:live"), "echo two")
	})
}
