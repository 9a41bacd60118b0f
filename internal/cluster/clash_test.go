package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wherry-io/wherry/internal/store/etcd"
)

func TestServersThatCannotRunTogether(t *testing.T) {
	keys := func(names ...string) etcd.Server { return etcd.Server{Encrypts: names[:1], Decrypts: names} }
	for _, c := range []struct {
		self, other etcd.Server
		want        string
	}{
		{etcd.Server{Node: "a"}, etcd.Server{Node: "b"}, "<nil>"},
		{etcd.Server{Node: "a", Loopback: true}, etcd.Server{Loopback: true}, "<nil>"},
		{etcd.Server{Node: "a"}, etcd.Server{Node: "a"}, "already runs the node a"},
		{etcd.Server{Node: "a"}, etcd.Server{Node: "b", Loopback: true}, "--listen 0.0.0.0"},
		// The two rounds of a change of keys, and the first left out.
		{keys("old", "new"), keys("old"), "<nil>"},
		{keys("new", "old"), keys("old", "new"), "<nil>"},
		{keys("new", "old"), keys("old"), "would store objects with new"},
		{keys("old"), keys("new", "old"), "stores objects with new"},
	} {
		if got := fmt.Sprint(clash(c.self, c.other)); !strings.Contains(got, c.want) {
			t.Errorf("%+v beside %+v gave %s, want %q", c.self, c.other, got, c.want)
		}
	}
}
