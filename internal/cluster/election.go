package cluster

import (
	"context"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
)

// LeaderLease is the Lease in kube-system of the server that runs the controllers and the scheduler.
const LeaderLease = "wherry-controllers"

// A leader that cannot renew has stopped by renewEvery + renewWithin, and its last requests have ended a second later.
const (
	leaseLife   = 8 * time.Second
	renewWithin = 5 * time.Second
	renewEvery  = time.Second
)

// whileLeading runs term each time that this server wins the lock, with a context that ends when it loses it.
func whileLeading(ctx context.Context, lock resourcelock.Interface, term func(context.Context) error) error {
	defer resign(context.WithoutCancel(ctx), lock)
	for ctx.Err() == nil {
		if err := stand(ctx, lock, term); err != nil {
			return err
		}
	}
	return nil
}

// stand waits for one term, and serves it.
func stand(ctx context.Context, lock resourcelock.Interface, term func(context.Context) error) (err error) {
	acting, stopActing := context.WithCancel(ctx)
	defer stopActing()
	won := make(chan struct{})
	var elector *leaderelection.LeaderElector
	elector, err = leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, Name: LeaderLease, LeaseDuration: leaseLife, RenewDeadline: renewWithin, RetryPeriod: renewEvery,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(won) },
			OnStoppedLeading: stopActing,
			// A process that was suspended wakes to find another leader, and the library would let it go on for renewWithin.
			OnNewLeader: func(string) {
				select {
				case <-won:
					if !elector.IsLeader() {
						stopActing()
					}
				default:
				}
			},
		},
	})
	if err != nil {
		return err
	}
	// The Lease is renewed until the term's work has stopped.
	standing, withdraw := context.WithCancel(context.WithoutCancel(ctx))
	withdrawn := make(chan struct{})
	go func() {
		defer close(withdrawn)
		elector.Run(standing)
	}()
	select {
	case <-won:
		klog.InfoS("This server leads: it runs the controllers and the scheduler")
		err = term(acting)
		klog.InfoS("This server no longer leads")
	case <-acting.Done():
	}
	withdraw()
	<-withdrawn
	return err
}

// resign spares the next leader the wait for the Lease to run out.
func resign(ctx context.Context, lock resourcelock.Interface) {
	if record, _, err := lock.Get(ctx); err == nil && record.HolderIdentity == lock.Identity() {
		record.HolderIdentity = ""
		_ = lock.Update(ctx, *record) // if it fails, they wait
	}
}
