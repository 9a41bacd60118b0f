package apiserver

import (
	"context"
	"net/http"
	"time"

	endpointfilters "k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/filters"
	flowrequest "k8s.io/apiserver/pkg/util/flowcontrol/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/wherry-io/wherry/internal/apiserver/inprocess"
)

// withFilters is what a request passes before it is served, from the last to the first. Of the library's own chain it
// leaves out what no setting of ours turns on, such as tracing, and the goroutine that each request gets for its timeout.
func withFilters(api http.Handler, c *genericserver.Config) http.Handler {
	authorized := endpointfilters.WithAuthorization(api, c.Authorization.Authorizer, c.Serializer)
	estimate := flowrequest.NewWorkEstimator(c.StorageObjectCountTracker.Get, c.FlowControl.GetInterestedWatchCount, flowrequest.DefaultWorkEstimatorConfig(), c.FlowControl.GetMaxSeats)
	queued := filters.WithPriorityAndFairness(authorized, c.LongRunningFunc, c.FlowControl, estimate, c.RequestTimeout/4)
	var next http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The components of this process are bounded by their workers, and requests that hold seats wait for them.
		if inprocess.Made(r.Context()) {
			authorized.ServeHTTP(w, r)
		} else {
			queued.ServeHTTP(w, r)
		}
	})
	next = impersonation.WithConstrainedImpersonation(next, c.Authorization.Authorizer, c.Serializer)
	next = endpointfilters.WithAudit(next, c.AuditBackend, c.AuditPolicyRuleEvaluator, c.LongRunningFunc)
	stranger := endpointfilters.WithFailedAuthenticationAudit(endpointfilters.Unauthorized(c.Serializer), c.AuditBackend, c.AuditPolicyRuleEvaluator)
	next = endpointfilters.WithAuthentication(next, c.Authentication.Authenticator, stranger, c.Authentication.APIAudiences, c.Authentication.RequestHeaderConfig)
	next = endpointfilters.WithWarningRecorder(dropLateWarnings(next))
	next = endpointfilters.WithLatencyTrackers(next)
	next = hangUpAtDeadline(next, c.LongRunningFunc)
	next = endpointfilters.WithRequestDeadline(next, c.AuditBackend, c.AuditPolicyRuleEvaluator, c.LongRunningFunc, c.Serializer, c.RequestTimeout)
	next = endpointfilters.WithCacheControl(next)
	next = endpointfilters.WithRequestInfo(next, c.RequestInfoResolver)
	next = endpointfilters.WithRequestReceivedTimestamp(next)
	next = filters.WithPanicRecovery(next, c.RequestInfoResolver)
	return endpointfilters.WithAuditInit(next)
}

// whileLive takes warnings for as long as its request lasts.
type whileLive struct{ request context.Context }

func (l whileLive) AddWarning(agent, text string) {
	if l.request.Err() == nil {
		warning.AddWarning(l.request, agent, text)
	}
}

// dropLateWarnings keeps a write that the library carries on after its timeout from the headers of the answer.
func dropLateWarnings(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(warning.WithWarningRecorder(r.Context(), whileLive{r.Context()})))
	})
}

// lastWords is how long a request that has run out of time may take to say so.
const lastWords = 2 * time.Second

// hangUpAtDeadline frees a request whose client has stopped sending or reading. All else that one waits for heeds its context.
func hangUpAtDeadline(next http.Handler, longRunning request.LongRunningRequestCheck) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, _ := request.RequestInfoFrom(r.Context()); longRunning(r, info) {
			next.ServeHTTP(w, r)
			return
		}
		growStack(0)
		if !inprocess.Made(r.Context()) {
			connection := http.NewResponseController(w)
			// On HTTP/1, a read that fails after the body's end would cancel all later requests of the connection.
			if deadline, has := r.Context().Deadline(); has && r.ProtoMajor == 1 && r.ContentLength != 0 {
				_ = connection.SetReadDeadline(deadline)
			}
			hungUp := make(chan struct{})
			stop := context.AfterFunc(r.Context(), func() {
				defer close(hungUp)
				if r.ProtoMajor > 1 {
					_ = connection.SetReadDeadline(time.Now())
				}
				_ = connection.SetWriteDeadline(time.Now().Add(lastWords)) // it may be gone already
			})
			defer func() {
				if !stop() {
					<-hungUp
				}
			}()
		}
		next.ServeHTTP(w, r)
	})
}

// growStack makes room for a whole request while there are few frames to copy. Doubling on the way down took a tenth of a write.
//
//go:noinline
func growStack(at int) byte {
	var frame [20 << 10]byte
	return frame[at]
}
