package etcd

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// reachLimit lets an etcd that boots with this machine come up.
const reachLimit = 10 * time.Second

// Member is what one member of an etcd says when asked directly.
type Member struct {
	URL, Version string
	// Fault is why it does not answer. Lasting means that waiting will not cure it.
	Fault   error
	Lasting bool
}

func (m Member) String() string {
	if m.Fault != nil {
		return fmt.Sprintf("%s: %v", m.URL, m.Fault)
	}
	return fmt.Sprintf("%s: answers, version %s", m.URL, m.Version)
}

// reach asks each member by itself when etcd is slow to answer, since its client only ever reports a timeout.
func (c *Client) reach(ctx context.Context, secure *tls.Config) error {
	deadline := time.Now().Add(reachLimit)
	for patience := 500 * time.Millisecond; ; patience = healthLimit {
		try, cancel := context.WithTimeout(ctx, patience)
		_, err := c.etcd.KV.Get(try, c.key(recordKey), clientv3.WithCountOnly())
		if refusal, is := errors.AsType[rpctypes.EtcdError](err); err == nil || is && !unavailable(refusal) {
			cancel()
			if err != nil {
				return fmt.Errorf("%s refuses this client: %w", c, err)
			}
			return nil
		}
		<-try.Done()
		cancel()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		members := ask(ctx, c.config.members(), secure)
		if time.Now().Before(deadline) && slices.ContainsFunc(members, func(m Member) bool { return !m.Lasting }) {
			continue
		}
		problem := "cannot reach etcd"
		if slices.ContainsFunc(members, func(m Member) bool { return m.Fault == nil }) {
			problem = "etcd serves no keys: more than half of its members must run and reach each other, and the URLs must be those for clients, not for peers"
		}
		var lines strings.Builder
		for _, member := range members {
			lines.WriteString("\n  " + member.String())
		}
		return fmt.Errorf("%s:%s", problem, lines.String())
	}
}

// Members asks each member how it is.
func (c Config) Members(ctx context.Context) ([]Member, error) {
	secure, err := c.tls()
	if err != nil {
		return nil, err
	}
	return ask(ctx, c.members(), secure), nil
}

func ask(ctx context.Context, urls []string, secure *tls.Config) []Member {
	ctx, cancel := context.WithTimeout(ctx, healthLimit)
	defer cancel()
	client := &http.Client{
		Transport:     &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	members := make([]Member, len(urls))
	var asking sync.WaitGroup
	for i, address := range urls {
		asking.Go(func() {
			m := &members[i]
			m.URL = address
			var err error
			if m.Version, err = version(ctx, client, address); err != nil {
				m.Lasting, m.Fault = explain(err, secure != nil)
			}
		})
	}
	asking.Wait()
	return members
}

var errNotEtcd = errors.New("what listens there does not answer as etcd does")

func version(ctx context.Context, client *http.Client, address string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address+"/version", nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if wrapped, is := errors.AsType[*url.Error](err); is {
		return "", wrapped.Err
	}
	defer func() { _ = response.Body.Close() }() // it was only read
	var said struct{ EtcdServer string }
	if json.NewDecoder(io.LimitReader(response.Body, 1<<10)).Decode(&said) != nil || said.EtcdServer == "" {
		return "", errNotEtcd
	}
	return strings.Trim(fmt.Sprintf("%q", said.EtcdServer), `"`), nil
}

func explain(err error, secure bool) (lasting bool, _ error) {
	failed, _ := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return false, errors.New("no answer: is the machine up, and the port open in its firewall?")
	case failed != nil && failed.Op == "dial":
		return false, failed.Err
	case untrusted:
		return true, fmt.Errorf("%w; --etcd-cafile must name the authority of etcd's certificate, which must hold this address", err)
	case strings.Contains(err.Error(), "remote error: tls"):
		return true, fmt.Errorf("it wants a client certificate that it trusts (%w): give one with --etcd-certfile and --etcd-keyfile", err)
	case errors.Is(err, errNotEtcd) && secure:
		return true, err
	case secure:
		return errors.Is(err, http.ErrSchemeMismatch), fmt.Errorf("the TLS connection failed (%w): it may refuse the client certificate, or serve plain http://", err)
	}
	return errors.Is(err, errNotEtcd), fmt.Errorf("%w; if it serves TLS, write https://", err)
}
