package ignite

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/service"
)

const tokenFile = "/etc/wherry/join-token"

// Join is a `wherry join` command.
type Join struct {
	// Arguments follow the word "join", and do not hold the token.
	Arguments []string
	token     string
}

// ParseJoin takes the command as words, or as one line. Its errors never repeat the token.
func ParseJoin(words []string) (Join, error) {
	if len(words) == 1 {
		var err error
		if words, err = split(words[0]); err != nil {
			return Join{}, err
		}
	}
	// What comes before may be "sudo wherry".
	if at := slices.Index(words, "join"); at >= 0 && !slices.ContainsFunc(words[:at], isServer) {
		words = words[at+1:]
	}
	var join Join
	for i := 0; i < len(words); i++ {
		switch flag, value, joined := strings.Cut(words[i], "="); flag {
		case "--token":
			if !joined && i+1 < len(words) {
				i++
				value = words[i]
			}
			join.token = value
		case "--token-file":
			return Join{}, errors.New("the join line must hold the token itself, after --token, and not --token-file")
		case "--detach", "-d": // systemd runs it
		default:
			join.Arguments = append(join.Arguments, words[i])
		}
	}
	if join.token == "" || strings.HasPrefix(join.token, "-") || !slices.ContainsFunc(join.Arguments, isServer) {
		return Join{}, errors.New("give the line that `wherry token create` prints: wherry join https://HOST:6443 --token TOKEN")
	}
	// A machine that boots with half a token fails where nobody sees it.
	if _, err := enrol.ParseToken(join.token); err != nil {
		return Join{}, err
	}
	return join, nil
}

func isServer(word string) bool {
	server, err := url.Parse(word)
	return err == nil && server.Scheme == "https" && server.Host != ""
}

// split follows a shell's quotes and continued lines, and expands nothing.
func split(line string) (words []string, err error) {
	line = strings.NewReplacer("\\\r\n", " ", "\\\n", " ").Replace(line)
	word, quoted := regexp.MustCompile(`(?:[^\s'"]|'[^']*'|"[^"]*")+`), regexp.MustCompile(`'([^']*)'|"([^"]*)"`)
	if strings.TrimSpace(word.ReplaceAllString(line, "")) != "" {
		return nil, errors.New("the join line has a quote that is not closed")
	}
	for _, found := range word.FindAllString(line, -1) {
		words = append(words, quoted.ReplaceAllString(found, "$1$2"))
	}
	return words, nil
}

// ParseKeys returns the lines of a file of SSH public keys.
func ParseKeys(name string, text []byte) (keys []string, err error) {
	if strings.Contains(string(text), "PRIVATE KEY") {
		return nil, fmt.Errorf("%s is a private key: give the public one, whose name ends in .pub", name)
	}
	for i, line := range strings.Split(string(text), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err != nil {
			return nil, fmt.Errorf("%s:%d: this is not an SSH public key", name, i+1)
		}
		keys = append(keys, line)
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s holds no SSH public key", name)
	}
	return keys, nil
}

// Node is a machine that installs wherry and joins a cluster.
type Node struct {
	Join   Join
	Binary Remote
	// Program is where the binary goes.
	Program string
	// Hostname is empty for the one that DHCP gives. SSHKeys are for the user core.
	Hostname string
	SSHKeys  []string
}

// Config is the machine's whole Ignition config.
func (n Node) Config() []byte {
	d, binary := trusting(n.Binary, leastVersion)
	d.Storage.Files = []file{
		{Path: n.Program, Mode: 0o755, Overwrite: true, Contents: binary},
		// Anyone on the machine can read a unit, and a command line.
		{Path: tokenFile, Mode: 0o600, Overwrite: true, Contents: embedded([]byte(n.Join.token + "\n"))},
	}
	if n.Hostname != "" {
		d.Storage.Files = append(d.Storage.Files, file{Path: "/etc/hostname", Mode: 0o644, Overwrite: true, Contents: embedded([]byte(n.Hostname + "\n"))})
	}
	if len(n.SSHKeys) > 0 {
		// Ignition refuses a key that is there twice.
		d.Passwd.Users = []user{{Name: "core", Keys: slices.Compact(slices.Sorted(slices.Values(n.SSHKeys)))}}
	}
	d.Systemd.Units = []unit{{Name: service.Name, Enabled: true, Contents: service.Unit(service.Options{
		Program:     n.Program,
		Arguments:   slices.Concat([]string{"join"}, n.Join.Arguments, []string{"--token-file", tokenFile}),
		Description: "wherry, a Kubernetes node",
		DataDir:     n.Join.dataDir(),
	})}}
	return d.encode()
}

func (j Join) dataDir() string {
	for i, word := range j.Arguments {
		if dir, joined := strings.CutPrefix(word, "--data-dir="); joined {
			return dir
		} else if word == "--data-dir" && i+1 < len(j.Arguments) {
			return j.Arguments[i+1]
		}
	}
	return ""
}
