# The last three tags let the binary be static. Every target uses the same flags, and so one build cache.
TAGS := seccomp,netgo,osusergo,kustomize_disable_go_plugin_support
export GOFLAGS += -trimpath -gcflags=all=-dwarf=false -tags=$(TAGS)
LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)
CRICTL_VERSION := v1.37.0
CRICTL_DIR := $(CURDIR)/bin/cri-tools-$(CRICTL_VERSION)
CSI_DIR := $(CURDIR)/bin/csi
OC_DIR := $(CURDIR)/bin/openshift-cli

.PHONY: build portable dist demo test bench faults race fuzz examples envtest-suites differential lint clean

build:
	@scripts/install-packages build
	@echo "Building bin/wherry. The first build takes some minutes." >&2
	go build -ldflags '-s -w -extldflags -static' -o bin/linked/wherry ./cmd/wherry
	@# The kernel caches the linker's own output in huge pages, each of which counts whole once it is touched.
	install bin/linked/wherry bin/wherry

# These have why, explain, migrate, kubectl and envtest, and run no node.
PORTABLE ?= darwin/arm64 darwin/amd64 windows/amd64
portable:
	for target in $(PORTABLE); do \
	  CGO_ENABLED=0 GOOS=$${target%/*} GOARCH=$${target#*/} go build -ldflags '-s -w' -o bin/$$target/ ./cmd/wherry || exit; \
	done

# PLATFORMS picks some, as in "linux/amd64 darwin/arm64". See docs/install.md.
dist:
	@scripts/install-packages build
	@scripts/dist bin/dist "$(VERSION)" $(PLATFORMS)

demo: build
	@scripts/install-packages demo
	@demo/run bin/wherry

test: $(CRICTL_DIR)/crictl $(CSI_DIR) $(OC_DIR)/oc
	@scripts/install-packages build test
	@PATH="$(CRICTL_DIR):$(CSI_DIR):$(OC_DIR):$$PATH" scripts/test -ldflags=-s ./...
	@$(MAKE) --no-print-directory examples

WITH_ENVTEST := cd examples && export KUBEBUILDER_ASSETS="$$(../bin/wherry envtest ../bin/envtest)" &&
examples: build
	@$(WITH_ENVTEST) ../scripts/test -ldflags=-s ./...

# controller-runtime's own suites, from the module cache, through wherry envtest.
SUITES ?= client cache
envtest-suites: build
	$(WITH_ENVTEST) go test -vet=off -count=1 -v -timeout 30m -ldflags=-s $(SUITES:%=sigs.k8s.io/controller-runtime/pkg/%)

# The figures of docs/performance.md. A round takes about ten minutes, on a machine that does nothing else.
ROUNDS ?= 3
bench: build
	@scripts/install-packages bench
	@scripts/bench bin/wherry bin/bench $(ROUNDS)

# The tests of docs/faults.md at their full length, which is twenty minutes.
faults:
	@scripts/install-packages build test
	go test -vet=off -count=1 -v -ldflags=-s -timeout 60m ./internal/faulttest -kills 200 -churn 20m

# The detector needs every dependency compiled again. Leaving them unoptimised shortens that.
RACE ?= ./internal/store ./internal/loop ./internal/controllers
race:
	@scripts/install-packages build test
	@scripts/test -race '-gcflags=all=-N -l -dwarf=false' -gcflags=std=-dwarf=false -ldflags=-s $(RACE)

FUZZTIME ?= 1m
FUZZ ?= .
fuzz:
	@scripts/install-packages build test
	@scripts/fuzz $(FUZZTIME) '$(FUZZ)'

$(CRICTL_DIR)/crictl:
	GOBIN=$(CRICTL_DIR) go install -ldflags=-s sigs.k8s.io/cri-tools/cmd/crictl@$(CRICTL_VERSION)

$(CSI_DIR): scripts/install-csi-drivers
	scripts/install-csi-drivers $@.new && rm -rf $@ && mv $@.new $@

$(OC_DIR)/oc:
	scripts/install-oc $(OC_DIR)

# Compares wherry's answers with those of the cluster that REFERENCE names. See docs/testing.md.
SEED ?= 1
differential:
	@test -n "$(REFERENCE)" || { echo "Name a Kubernetes cluster: make differential REFERENCE=path/to/kubeconfig" >&2; exit 2; }
	go test -vet=off -count=1 -v -timeout 30m -tags $(TAGS),differential ./internal/differential -reference "$(abspath $(REFERENCE))" -seed $(SEED)

lint: $(LINT)
	@scripts/install-packages build
	go vet -tags $(TAGS),differential ./...
	$(LINT) run --build-tags $(TAGS),differential ./...

$(LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

clean:
	rm -rf bin
