// Package version says what this build is.
package version

var (
	// Wherry is the release. `make dist` sets it when it links.
	Wherry = "0.1.0"
	// Kubernetes is the release whose API is served, as servers and nodes report it.
	Kubernetes = "v1.37.2+wherry." + Wherry
)
