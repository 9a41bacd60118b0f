package enrol_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/enrol"
)

var token = "abcdef." + secret + "." + strings.Repeat("5a", 32)

func FuzzParseToken(f *testing.F) {
	for _, seed := range []string{token, token + "0", token[:23], token[:24], token[1:], "." + token, strings.ToUpper(token), token[:30] + "\n" + token[31:], "", ".", ".."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := enrol.ParseToken(text)
		inFile, badFile := enrol.TokenIn(text)
		switch {
		case err != nil && strings.Contains(err.Error(), secret), badFile != nil && strings.Contains(badFile.Error(), secret):
			t.Errorf("an error quotes the secret: %v, %v", err, badFile)
		case err != nil:
		case parsed.Text() != text || len(text) != len(token) || strings.Trim(text, ".0123456789abcdefghijklmnopqrstuvwxyz") != "":
			t.Errorf("%q was taken for %q", text, parsed.Text())
		case inFile != parsed:
			t.Errorf("a file that holds %q gives %q, %v", text, inFile.Text(), badFile)
		}
	})
}

func TestAFileHoldsOneToken(t *testing.T) {
	for text, good := range map[string]bool{
		token: true, "# the worker's\r\n\r\n  " + token + " # until noon\r\n": true, "sudo wherry join https://a:6443 --token " + token + " --detach\n": true,
		"": false, "# " + token: false, token + "\n" + token: false, "wherry join --token": false,
	} {
		if got, err := enrol.TokenIn(text); (err == nil) != good || good && got.Text() != token {
			t.Errorf("%q gives %q, %v", text, got.Text(), err)
		}
	}
}

func FuzzParseServer(f *testing.F) {
	for text, want := range map[string]string{
		"https://192.0.2.11:6443": "192.0.2.11:6443", "https://API.example.test/": "api.example.test:443", "server": "server:6443",
		"server:7443": "server:7443", "https://[2001:db8::1]:6443": "[2001:db8::1]:6443",
		"": "", "http://server:6443": "", "https://me:word@server": "", "https://server/api": "", "https://server?x": "", "server:0": "", "server:65536": "",
		"a;b": "", "$(id)": "", token: "",
	} {
		if got, _ := enrol.ParseServer(text); got != want {
			f.Errorf("%q gives %q, want %q", text, got, want)
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		server, err := enrol.ParseServer(text)
		if err != nil {
			return
		}
		// It goes into a line that is pasted into a shell.
		if again, _ := enrol.ParseServer("https://" + server); again != server || strings.Trim(server, "[]:.-0123456789abcdefghijklmnopqrstuvwxyz") != "" {
			t.Errorf("%q gives %q, and then %q", text, server, again)
		}
	})
}

func TestServersAreThoseThatOtherMachinesCanReach(t *testing.T) {
	slice := func(service string, port int32, addresses ...string) *discoveryv1.EndpointSlice {
		return &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelServiceName: service}},
			Ports:      []discoveryv1.EndpointPort{{Port: &port}}, Endpoints: []discoveryv1.Endpoint{{Addresses: addresses}},
		}
	}
	got := enrol.Servers([]*discoveryv1.EndpointSlice{
		slice("kubernetes", 7443, "192.0.2.12"), slice("kubernetes", 6443, "192.0.2.11", "10.244.0.1"), slice("web", 80, "192.0.2.13"), {},
	}, netip.MustParsePrefix("10.244.0.0/16"))
	if want := []string{"192.0.2.11:6443", "192.0.2.12:7443"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
