package enrol_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/marks"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

const secret = "0123456789abcdef"

// books are the Secrets and Nodes of a cluster.
type books struct {
	t       *testing.T
	now     time.Time
	secrets map[string]*corev1.Secret
	nodes   map[string]*corev1.Node
}

func newBooks(t *testing.T) *books {
	return &books{t, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), map[string]*corev1.Secret{}, map[string]*corev1.Node{}}
}

func (b *books) issue(id string, life time.Duration, given marks.Marks) {
	var err error
	if b.secrets[id], err = (enrol.Grant{ID: id, Expires: b.now.Add(life), Marks: given}).Secret(secret); err != nil {
		b.t.Fatal(err)
	}
}

func (b *books) join(asked enrol.Request, key string, shown enrol.Bearer) reason.Reason {
	grant, why := enrol.Check(shown, b.secrets[shown.ID], b.now)
	if why != nil {
		return why
	}
	node, why := enrol.Admit(asked, grant, key, b.nodes[asked.Node])
	if node != nil {
		b.nodes[asked.Node] = node
	}
	return why
}

// do plays one of: token ID LIFE [LABEL...], revoke ID, advance TIME, join NODE KEY TOKEN [LABEL...], act NODE KEY, remove NODE.
func (b *books) do(words []string) (said string) {
	labelled := func(pairs []string) marks.Marks {
		set, err := labels.ConvertSelectorToLabelsMap(strings.Join(pairs, ","))
		if err != nil {
			b.t.Fatal(err)
		}
		return marks.Marks{Labels: set}
	}
	duration := func(text string) time.Duration {
		d, err := time.ParseDuration(text)
		if err != nil {
			b.t.Fatal(err)
		}
		return d
	}
	var why reason.Reason
	switch words[0] {
	case "token":
		b.issue(words[1], duration(words[2]), labelled(words[3:]))
	case "revoke":
		delete(b.secrets, words[1])
	case "advance":
		b.now = b.now.Add(duration(words[1]))
	case "remove":
		delete(b.nodes, words[1])
	case "act":
		said, why = "allowed", enrol.Holds(words[1], words[2], b.nodes[words[1]])
	case "join":
		shown, _ := enrol.ParseBearer(words[3])
		if why = b.join(enrol.Request{Node: words[1], Marks: labelled(words[4:])}, words[2], shown); why == nil {
			said = "joined with " + labels.Set(b.nodes[words[1]].Labels).String()
		}
	default:
		b.t.Fatalf("no command is called %q", words[0])
	}
	if why != nil {
		return fmt.Sprintf("%s: %s", why.Code(), why.Message())
	}
	return said
}

func TestScenarios(t *testing.T) {
	transcript.Check(t, func(t *testing.T, script string) (played string) {
		b := newBooks(t)
		for line := range strings.Lines(script) {
			if strings.HasPrefix(line, "|") {
				continue
			}
			played += line
			if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
				if said := b.do(words); said != "" {
					played += "| " + said + "\n"
				}
			}
		}
		return played
	})
}

func TestOnlyALiveTokenMakesANodeAndOnlyOneKeyIsIt(t *testing.T) {
	const trusted = "node-restriction.kubernetes.io/trusted"
	fenced := corev1.Taint{Key: "fenced", Value: "by-token", Effect: corev1.TaintEffectNoSchedule}
	keys := []string{"", "key-1", "key-2", "key-3"}
	for seed := range uint64(200) {
		random, b := rand.New(rand.NewPCG(seed, 0)), newBooks(t)
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		ends, holders := map[string]time.Time{}, map[string]string{}
		b.nodes["server"], holders["server"] = &corev1.Node{}, "none"
		for range 60 {
			id, name := pick("aaaaaa", "bbbbbb"), pick("a", "b", "server")
			switch random.IntN(8) {
			case 0:
				b.issue(id, 2*time.Hour, marks.Marks{Taints: []corev1.Taint{fenced}})
				ends[id] = b.now.Add(2 * time.Hour)
			case 1:
				delete(b.secrets, id)
				delete(ends, id)
			case 2:
				b.now = b.now.Add(time.Hour)
			case 3:
				delete(b.nodes, name)
				delete(holders, name)
			default:
				key, shown, label := pick(keys[1:]...), pick(secret, secret, "ffffffffffffffff"), pick("own", "own", trusted)
				asked := enrol.Request{Node: name, Marks: marks.Marks{Labels: map[string]string{label: ""}, Taints: []corev1.Taint{{Key: fenced.Key, Effect: fenced.Effect}}}}
				want := shown == secret && b.now.Before(ends[id]) && (holders[name] == key || holders[name] == "" && label != trusted)
				if why := b.join(asked, key, enrol.Bearer{ID: id, Secret: shown}); (why == nil) != want {
					t.Fatalf("seed %d: the join of %s got %v, and should succeed: %t", seed, name, why, want)
				}
				if want {
					holders[name] = key
					if taints := b.nodes[name].Spec.Taints; !slices.Equal(taints, []corev1.Taint{fenced}) {
						t.Fatalf("seed %d: %s has the taints %v, want the token's", seed, name, taints)
					}
				}
			}
			for _, key := range keys {
				if holds := enrol.Holds(name, key, b.nodes[name]) == nil; holds != (key != "" && key == holders[name]) {
					t.Fatalf("seed %d: %q may act as %s: %t, but it joined with %q", seed, key, name, holds, holders[name])
				}
			}
		}
	}
}
