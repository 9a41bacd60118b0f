package standin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"
)

const (
	folderPath = "/wherry/data-dir"
	// markName is a file that tells a stand-in's data folder from any other that a server may name.
	markName = "wherry-envtest"
	askLimit = 10 * time.Second
)

// RunEtcd answers envtest's health check until ctx ends. It holds no data, and speaks no etcd.
func RunEtcd(ctx context.Context, arguments []string, out io.Writer) error {
	flags := pflag.NewFlagSet(Etcd, pflag.ContinueOnError)
	folder := flags.String("data-dir", "", "the `folder` in which the API server keeps its objects")
	urls := flags.StringSlice("listen-client-urls", nil, "where to answer: one http `URL` on loopback")
	if helped, err := parse(flags, arguments, out); helped || err != nil {
		return err
	}
	if *folder == "" || len(*urls) != 1 {
		return errors.New("give --data-dir, and one URL in --listen-client-urls")
	}
	address, err := url.Parse((*urls)[0])
	if err != nil || address.Scheme != "http" || !isLoopback(address.Hostname()) {
		return fmt.Errorf("--listen-client-urls is %q, and must be an http URL on loopback", (*urls)[0])
	}
	absolute, err := filepath.Abs(*folder)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(absolute, 0o700), os.WriteFile(filepath.Join(absolute, markName), nil, 0o600)); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.Host)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	for path, answer := range map[string]string{"/health": `{"health":"true"}`, folderPath: absolute} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain")
			_, _ = io.WriteString(w, answer) // the client has gone
		})
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: askLimit}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// askFolder returns the data folder of the RunEtcd at an address.
func askFolder(ctx context.Context, etcd string) (string, error) {
	foreign := fmt.Errorf("--etcd-servers is %q, which is not the etcd that `wherry envtest` wrote; is TEST_ASSET_ETCD set?", etcd)
	address, err := url.Parse(etcd)
	if err != nil || address.Scheme != "http" || !isLoopback(address.Hostname()) {
		return "", foreign
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.JoinPath(folderPath).String(), nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Client{Timeout: askLimit, Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	if err != nil {
		return "", fmt.Errorf("etcd does not answer: %w", err)
	}
	defer func() { _ = response.Body.Close() }() // it was only read
	folder, err := io.ReadAll(io.LimitReader(response.Body, 1<<16))
	if err != nil || response.StatusCode != http.StatusOK {
		return "", foreign
	}
	if _, err := os.Stat(filepath.Join(string(folder), markName)); err != nil {
		return "", foreign
	}
	return string(folder), nil
}
