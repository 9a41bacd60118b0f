package controllers

import (
	"time"

	"github.com/wherry-io/wherry/internal/decide/constrain"
	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/decide/servingcert"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/plan"
)

// serviceAuthority is apart from the cluster's, or whoever may make a Service could pass for the API server.
func serviceAuthority(cluster *pki.Authority) (*pki.Authority, error) {
	return cluster.Derive("wherry-service-ca")
}

// projectPlanners admit Routes, certify Services and give projects their IDs.
func projectPlanners(services *pki.Authority) []plan.Planner {
	return []plan.Planner{routes.Admission(), servingcert.Certificates(services.PEM(), issuer(services)), servingcert.Bundles(services.PEM()), constrain.Ranges()}
}

func issuer(authority *pki.Authority) servingcert.Issue {
	// A server that reads its certificate once has a year after the renewal to be restarted.
	const life = 2 * 365 * 24 * time.Hour
	return func(hosts []string) (certificate, key []byte, expires time.Time, err error) {
		pair, err := authority.WithLifetime(life).Server(hosts[0], hosts...)
		if err != nil {
			return nil, nil, expires, err
		}
		parsed, err := pair.TLS()
		if err != nil {
			return nil, nil, expires, err
		}
		return pair.Cert, pair.Key, parsed.Leaf.NotAfter, nil
	}
}
