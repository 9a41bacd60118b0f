package apiserver

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"

	"github.com/wherry-io/wherry/internal/apiserver/audit"
	"github.com/wherry-io/wherry/internal/apiserver/bodies"
	"github.com/wherry-io/wherry/internal/apiserver/encryption"
	"github.com/wherry-io/wherry/internal/apiserver/fairness"
)

// operation is what serves those who run the cluster, and not its clients.
type operation struct {
	keys     *encryption.Keys
	audit    *audit.Log
	fairness *fairness.Gate
	census   census
	drain    drain
}

// openOperation comes before any object is read. ctx bounds the start, and running the server's life.
func (s *Server) openOperation(ctx, running context.Context) (err error) {
	o, settings := &s.operation, s.config.Settings
	o.drain.stopping = make(chan struct{})
	if settings.AuditLog != "" {
		if o.audit, err = audit.Open(settings.AuditPolicyFile, settings.AuditLog); err != nil {
			return err
		}
	}
	if o.keys, err = encryption.Open(running, settings.EncryptionFile); err != nil {
		return err
	}
	s.config.Storage = o.census.counting(encrypting(s.config.Storage, o.keys))
	if s.config.Etcd != nil {
		return s.convertShared(ctx)
	}
	return o.keys.Convert(ctx, s.config.Store, storedAt)
}

// StoreHealth returns why writes fail, or nil.
func (c Config) StoreHealth() error {
	if c.Etcd != nil {
		return c.Etcd.Healthy()
	}
	return c.Store.Healthy()
}

func (s *Server) configureOperation(config *genericserver.Config) {
	o := &s.operation
	if o.audit != nil {
		config.AuditBackend, config.AuditPolicyRuleEvaluator = o.audit, o.audit
	}
	o.fairness = fairness.New(s.OwnConfig(), s.Source)
	config.FlowControl, config.StorageObjectCountTracker = o.fairness, &o.census
	// These wake every second or so for the sake of gauges, or start what the gate starts on demand.
	config.DisabledPostStartHooks.Insert("priority-and-fairness-filter", "priority-and-fairness-config-consumer", "storage-object-count-tracker-hook")

	// The library's other check, "log", flushes the log every minute; ours has no buffer.
	ping := func() []healthz.HealthChecker { return []healthz.HealthChecker{healthz.PingHealthz} }
	config.HealthzChecks, config.LivezChecks, config.ReadyzChecks = ping(), ping(), ping()
	config.AddReadyzChecks(healthz.NamedCheck("store", func(*http.Request) error { return s.config.StoreHealth() }))
	config.AddReadyzChecks(o.keys.Checks...)

	chain := config.BuildHandlerChainFunc
	config.BuildHandlerChainFunc = func(api http.Handler, config *genericserver.Config) http.Handler {
		if s.config.Etcd != nil {
			api = guardable(api)
		}
		return chain(o.drain.guard(o.census.beforeScrapes(checkBodies(api, config)), config), config)
	}
}

func checkBodies(api http.Handler, config *genericserver.Config) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, _ := request.RequestInfoFrom(r.Context()); info.IsResourceRequest && !config.LongRunningFunc(r, info) {
			var err error
			if r, err = bodies.Check(r, config.MaxRequestBodyBytes); err != nil {
				responsewriters.ErrorNegotiated(err, config.Serializer, schema.GroupVersion{Version: "v1"}, w, r)
				return
			}
		}
		api.ServeHTTP(w, r)
	})
}

func (o *operation) close() {
	if o.fairness != nil {
		o.fairness.Close()
	}
	if o.audit != nil {
		o.audit.Close()
	}
}
