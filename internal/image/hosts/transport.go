package hosts

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// idleConnections is enough for the layers that download at once.
const idleConnections = 4

var errPlainHTTP = errors.New("plain HTTP is used only on loopback")

// encryptedOrLocal refuses plain HTTP beyond this machine. The registry client would otherwise
// fall back to it for private addresses, and follow redirects to it.
type encryptedOrLocal struct{ next http.RoundTripper }

func (t encryptedOrLocal) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !isLoopback(request.URL.Hostname()) {
		if request.Body != nil {
			_ = request.Body.Close() // it was never read
		}
		return nil, errPlainHTTP
	}
	return t.next.RoundTrip(request)
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// transport gives up on a connection that stays silent, since other pulls may be waiting for its layer.
func (h Host) transport(silence time.Duration, insecure bool) *http.Transport {
	dialer := &net.Dialer{Timeout: 30 * time.Second}
	connections := &http.Transport{
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: insecure},
		ForceAttemptHTTP2:   true,
		TLSHandshakeTimeout: 30 * time.Second,
		MaxIdleConnsPerHost: idleConnections,
		DisableCompression:  true, // digests are of the bytes as they are stored
		DialContext: func(ctx context.Context, network, address string) (_ net.Conn, err error) {
			if h.Address != nil {
				if address, err = h.Address(); err != nil {
					return nil, &net.OpError{Op: "dial", Net: network, Err: err}
				}
			}
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &impatientConn{conn, silence}, nil
		},
	}
	if h.Address == nil {
		connections.Proxy = http.ProxyFromEnvironment
	}
	if h.Trusted != nil {
		connections.TLSClientConfig.RootCAs = h.Trusted()
	}
	return connections
}

type impatientConn struct {
	net.Conn
	silence time.Duration
}

func (c *impatientConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.silence)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Write extends the deadline of the read that waits on an idle connection.
func (c *impatientConn) Write(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.silence)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
