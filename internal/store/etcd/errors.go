package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func unavailable(err error) bool {
	if refusal, is := errors.AsType[rpctypes.EtcdError](err); is {
		return refusal.Code() == codes.Unavailable
	}
	return errors.Is(err, context.DeadlineExceeded) || status.Code(err) == codes.Unavailable
}

func tooLarge(err error) bool {
	return errors.Is(err, rpctypes.ErrRequestTooLarge) || status.Code(err) == codes.ResourceExhausted
}

// readError and writeError word etcd's failures for the API's clients.
func readError(err error) error {
	if unavailable(err) {
		return apierrors.NewServiceUnavailable("etcd does not answer: " + err.Error())
	}
	return err
}

func writeError(err error) error {
	switch {
	case unavailable(err):
		// It has no Retry-After, on which client-go would send a create again unasked.
		return apierrors.NewTimeoutError("etcd did not confirm the write, which may or may not have been stored: "+err.Error(), 0)
	case tooLarge(err):
		return apierrors.NewRequestEntityTooLargeError("the object is larger than etcd's --max-request-bytes")
	}
	return err
}
