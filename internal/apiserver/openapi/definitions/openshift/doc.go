// Package openshift holds the OpenAPI schemas of OpenShift's kinds, generated from the types and comments
// of github.com/openshift/api (Apache-2.0, Red Hat). Run `go generate` after raising that module.
package openshift

//go:generate go tool openapi-gen --output-dir . --output-pkg github.com/wherry-io/wherry/internal/apiserver/openapi/definitions/openshift --output-file generated.go --report-filename /dev/null github.com/openshift/api/apps/v1 github.com/openshift/api/image/v1 github.com/openshift/api/project/v1 github.com/openshift/api/route/v1 github.com/openshift/api/security/v1 github.com/openshift/api/template/v1 github.com/openshift/api/user/v1
