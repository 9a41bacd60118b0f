//go:build linux && cgo

package runtime

import (
	"context"
	"errors"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/survive"
)

// podsPercent of the machine's processes is for all pods together. With none left, wherry could not start a thread.
const podsPercent = 90

func (c Config) limitProcesses() error {
	most := int64(math.MaxInt64)
	for _, name := range []string{"pid_max", "threads-max"} {
		text, unread := os.ReadFile("/proc/sys/kernel/" + name)
		count, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		if err != nil {
			return errors.Join(unread, err)
		}
		most = min(most, count)
	}
	if err := c.podsGroup().Create(); err != nil {
		return err
	}
	return c.podsGroup().Set(cgroups.Resources{PidsLimit: new(most * podsPercent / 100)})
}

// failOnPanic makes a panic the failure of one call.
func failOnPanic(ctx context.Context, request any, call *grpc.UnaryServerInfo, serve grpc.UnaryHandler) (answer any, err error) {
	if caught := survive.Catch(func() { answer, err = serve(ctx, request) }); caught != nil {
		klog.ErrorS(caught, "A call of the runtime failed", "call", call.FullMethod)
		return nil, status.Error(codes.Internal, caught.Brief().Error())
	}
	return answer, err
}
