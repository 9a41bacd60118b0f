//go:build linux

package serve

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/wherry-io/wherry/internal/boot/report"
	"github.com/wherry-io/wherry/internal/boot/state"
	"github.com/wherry-io/wherry/internal/pki"
)

const maxDownloads = 1024

func (s *server) openFiles(ctx context.Context) ([]part, error) {
	authority, err := s.Dir.Authority()
	if err != nil {
		return nil, err
	}
	listener, err := s.link.listenTCP(ctx, "configs", s.Site.Port)
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /files/{id}/{name}", s.serveFile)
	web := &http.Server{
		Handler:           routes,
		TLSConfig:         &tls.Config{GetCertificate: s.certificates(authority), MinVersion: tls.VersionTLS12},
		ErrorLog:          log.New(handshakeLog{s}, "", 0),
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Minute, IdleTimeout: 10 * time.Second,
		MaxHeaderBytes: 16 << 10,
		Protocols:      new(http.Protocols),
	}
	web.Protocols.SetHTTP1(true) // one download to a connection, so that one limit covers both
	listener = netutil.LimitListener(listener, maxDownloads)
	return []part{{listener, func(context.Context) error { return errors.Join(web.ServeTLS(listener, "", ""), web.Close()) }}}, nil
}

// certificates cover every name by which a stub calls the server, also one that is made while it runs.
func (s *server) certificates(authority *pki.Authority) func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	var (
		mu    sync.Mutex
		named []string
	)
	holder := pki.Renewing(func() (pki.Pair, error) { return authority.Server("wherry-boot", named...) })
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		hosts := []string{s.link.own.Addr().String()}
		files, _ := s.Dir.Files() // one that is damaged cannot be fetched anyway
		for _, f := range files {
			for _, server := range f.Servers {
				if host, _, err := net.SplitHostPort(server); err == nil && !slices.Contains(hosts, host) {
					hosts = append(hosts, host)
				}
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if !slices.Equal(hosts, named) {
			named = hosts
			holder.Outdate()
		}
		return holder.Certificate()
	}
}

// handshakeLog reads the web server's log, the only place that tells of a machine that hangs up on the certificate.
type handshakeLog struct{ *server }

func (h handshakeLog) Write(line []byte) (int, error) {
	rest, handshake := strings.CutPrefix(string(line), "http: TLS handshake error from ")
	if peer, cause, _ := strings.Cut(rest, ": "); !handshake {
		h.journal.say("warning: %s", strings.TrimSpace(rest))
	} else if strings.Contains(cause, "bad certificate") || strings.Contains(cause, "unknown certificate") {
		h.record(peer, state.File{}, "it distrusts this server: its stub is from another data folder, or its clock is wrong")
	}
	return len(line), nil
}

// serveFile minds that Ignition tries again only after a 5xx, and gives up the boot at any other failure.
func (s *server) serveFile(w http.ResponseWriter, r *http.Request) {
	refuse := func(file state.File, status int, told, problem string) {
		s.record(r.RemoteAddr, file, problem)
		http.Error(w, told, status)
	}
	// A stranger cannot tell which files there are.
	const denied, later = "there is no such file, or the token is wrong", "the file cannot be read now"
	file, err := s.Dir.File(r.PathValue("id"))
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch {
	case errors.Is(err, fs.ErrNotExist):
		refuse(state.File{}, http.StatusForbidden, denied, "it was revoked, or was never here")
		return
	case err != nil:
		refuse(state.File{}, http.StatusServiceUnavailable, later, err.Error())
		return
	case token == "":
		refuse(file, http.StatusForbidden, denied, "no token")
		return
	case subtle.ConstantTimeCompare([]byte(token), []byte(file.Token)) != 1:
		refuse(file, http.StatusForbidden, denied, "wrong token")
		return
	}
	content, err := s.Dir.Content(file)
	if err != nil {
		refuse(file, http.StatusServiceUnavailable, later, fmt.Sprintf("%v; make its stub again, and the machine will go on", err))
		return
	}
	defer func() { _ = content.Close() }() // it was only read
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(file.Size))
	w.Header().Set("Cache-Control", "no-store")
	if r.Method == http.MethodHead {
		return
	}
	if _, err := io.Copy(w, content); err != nil {
		s.record(r.RemoteAddr, file, "the connection broke")
		return
	}
	s.record(r.RemoteAddr, file, "")
	s.warnIfChanged(file)
}

func (s *server) warnIfChanged(file state.File) {
	if report.Changed(file) {
		s.journal.say("warning: %s has changed since its stub was made, and that stub still gets the old content (%s): make a new one for the new content", file.Source, file.ID)
	}
}

// record says nothing that the request held, since a token may be anywhere in it.
func (s *server) record(peer string, file state.File, problem string) {
	address := addressOf(peer)
	lease, who, what := s.holder(address), address.String(), "a file"
	if lease.Name != "" {
		who = fmt.Sprintf("%s (%s)", lease.Name, address)
	}
	if file.Name != "" {
		what = file.Name
	}
	s.journal.fetched(state.Fetch{Address: address, MAC: lease.MAC, File: file.Name, ID: file.ID, Time: time.Now(), Problem: brief(problem)})
	if problem == "" {
		s.journal.say("%s fetched %s", who, what)
	} else {
		s.journal.say("%s did not get %s: %s", who, what, problem)
	}
}
