package config

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strconv"
	"strings"
)

// Etcd takes the place of the embedded store, if it has URLs.
type Etcd struct {
	URLs     []string `yaml:"urls" doc:"The members of an etcd to keep the cluster in. Kept for later starts, as the rest of this section is." example:"[https://192.0.2.1:2379, https://192.0.2.2:2379, https://192.0.2.3:2379]"`
	Prefix   string   `yaml:"prefix" doc:"What the cluster's keys begin with." example:"/wherry"`
	CAFile   string   `yaml:"caFile" path:"file" doc:"The authority of etcd's certificates, if the system does not trust it." example:"etcd-ca.pem"`
	CertFile string   `yaml:"certFile" path:"file" doc:"A client certificate for etcd. It needs keyFile." example:"etcd-client.pem"`
	KeyFile  string   `yaml:"keyFile" path:"file" doc:"The key of that certificate." example:"etcd-client-key.pem"`
}

func (e Etcd) check() error {
	problems := []error{CheckEtcdURLs("etcd.urls", e.URLs)}
	if e.Prefix != "" {
		problems = append(problems, CheckEtcdPrefix("etcd.prefix", e.Prefix))
	}
	if (e.CertFile == "") != (e.KeyFile == "") {
		problems = append(problems, errors.New("etcd.certFile and etcd.keyFile must be set together"))
	}
	return errors.Join(problems...)
}

// CheckEtcdURLs checks the members that a flag or a key gives.
func CheckEtcdURLs(name string, members []string) error {
	for _, member := range members {
		if strings.Contains(member, "@") {
			return fmt.Errorf("%s holds a user name or a password: give etcd a client certificate instead", name)
		}
		member = strings.TrimSuffix(member, "/")
		u, err := url.Parse(member)
		if err != nil || member != "http://"+u.Host && member != "https://"+u.Host || u.Hostname() == "" || !isPort(u.Port()) {
			return fmt.Errorf("%s has %q, which is not the URL of a member, such as https://192.0.2.1:2379", name, member)
		}
		if !strings.HasPrefix(members[0], u.Scheme+"://") {
			return fmt.Errorf("%s mixes http and https: use one for all", name)
		}
	}
	return nil
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

// CheckEtcdPrefix checks the prefix that a flag or a key gives. It has one part, so that no cluster's keys lie among another's.
func CheckEtcdPrefix(name, prefix string) error {
	if prefix != path.Clean(prefix) || path.Dir(prefix) != "/" || prefix == "/" || strings.ContainsFunc(prefix, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("%s %q is not a slash and one word, such as /wherry", name, prefix)
	}
	return nil
}
