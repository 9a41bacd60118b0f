package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/net/netutil"

	"github.com/wherry-io/wherry/internal/decide/netrules"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	maxHealthCheckers = 100
	healthPatience    = 10 * time.Second
)

// healthPorts answers at each Service's healthCheckNodePort, where a load balancer learns which
// nodes have endpoints. Like a node port it asks for no credential, and it tells nothing else.
type healthPorts struct {
	view view.View
	node string
	open map[view.Key]healthPort
	// unopened are the Services whose port was busy.
	unopened []view.Key
}

type healthPort struct {
	number uint16
	shut   func()
}

// update opens and closes the ports of the Services that have changed, and tries the busy ones again.
func (h *healthPorts) update(ctx context.Context, changed []view.Key) (err error) {
	changed, h.unopened = append(h.unopened, changed...), nil
	// A port may pass from one Service to another.
	for _, service := range changed {
		if port, isOpen := h.open[service]; isOpen && port.number != netrules.HealthPort(h.view, service) {
			port.shut()
			delete(h.open, service)
		}
	}
	failed := map[view.Key]bool{}
	for _, service := range changed {
		number := netrules.HealthPort(h.view, service)
		if _, isOpen := h.open[service]; isOpen || number == 0 || failed[service] {
			continue
		}
		if busy := h.listen(ctx, service, number); busy != nil {
			failed[service], h.unopened = true, append(h.unopened, service)
			err = errors.Join(err, fmt.Errorf("open the healthCheckNodePort of %s: %w", service, busy))
		}
	}
	return err
}

func (h *healthPorts) listen(ctx context.Context, service view.Key, number uint16) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", ":"+strconv.Itoa(int(number)))
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:  http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { h.answer(w, service) }),
		ErrorLog: log.New(io.Discard, "", 0), MaxHeaderBytes: 8 << 10, ReadTimeout: healthPatience, WriteTimeout: healthPatience,
	}
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = server.Serve(netutil.LimitListener(listener, maxHealthCheckers)) // it returns only once it is closed
	}()
	h.open[service] = healthPort{number, func() {
		_, _ = server.Close(), listener.Close() // the second is for a server that had not begun
		<-served
	}}
	return nil
}

// answer has the form that load balancers know from kube-proxy.
func (h *healthPorts) answer(w http.ResponseWriter, service view.Key) {
	var body struct {
		Service struct {
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
		} `json:"service"`
		LocalEndpoints int `json:"localEndpoints"`
	}
	body.Service.Namespace, body.Service.Name = service.Namespace, service.Name
	body.LocalEndpoints = netrules.ReadyEndpoints(h.view, service)[h.node]
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.Itoa(body.LocalEndpoints))
	if body.LocalEndpoints == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(body) // a checker that has gone will ask again
}

func (h *healthPorts) close() {
	for _, port := range h.open {
		port.shut()
	}
	clear(h.open)
}
