package ignite

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
)

// These are the parts of the specification that wherry writes. The library's types would spend bytes on empty sections.
type (
	document struct {
		Ignition struct {
			Version string `json:"version"`
			Config  struct {
				Merge []resource `json:"merge"`
			} `json:"config,omitzero"`
			Security struct {
				TLS struct {
					Authorities []resource `json:"certificateAuthorities"`
				} `json:"tls"`
			} `json:"security,omitzero"`
		} `json:"ignition"`
		Passwd struct {
			Users []user `json:"users"`
		} `json:"passwd,omitzero"`
		Storage struct {
			Files []file `json:"files"`
		} `json:"storage,omitzero"`
		Systemd struct {
			Units []unit `json:"units"`
		} `json:"systemd,omitzero"`
	}
	resource struct {
		Source       string   `json:"source"`
		Compression  string   `json:"compression,omitempty"`
		Headers      []header `json:"httpHeaders,omitempty"`
		Verification struct {
			Hash string `json:"hash"`
		} `json:"verification,omitzero"`
	}
	header struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	}
	user struct {
		Name string   `json:"name"`
		Keys []string `json:"sshAuthorizedKeys"`
	}
	file struct {
		Path      string   `json:"path"`
		Mode      int      `json:"mode"`
		Overwrite bool     `json:"overwrite"`
		Contents  resource `json:"contents"`
	}
	unit struct {
		Name     string `json:"name"`
		Enabled  bool   `json:"enabled"`
		Contents string `json:"contents"`
	}
)

func (d document) encode() []byte {
	text, _ := json.Marshal(d) // these types always encode
	return append(text, '\n')
}

func embedded(content []byte) resource {
	return resource{Source: "data:;base64," + base64.StdEncoding.EncodeToString(content)}
}

// Remote is a file on a boot server.
type Remote struct {
	URL, Token, SHA512 string
	// Authority is the certificate, as PEM, that the server's is signed by.
	Authority []byte
}

// trusting starts a config that can fetch from r. The token goes in a header, since Ignition logs URLs.
func trusting(r Remote, version string) (d document, fetched resource) {
	d.Ignition.Version = version
	d.Ignition.Security.TLS.Authorities = []resource{embedded(r.Authority)}
	fetched = resource{Source: r.URL, Headers: []header{{"Authorization", "Bearer " + r.Token}}}
	fetched.Verification.Hash = "sha512-" + r.SHA512
	return d, fetched
}

// Pointer is a stub that fetches the config from a server.
func (c Config) Pointer(to Remote) []byte {
	stub, child := trusting(to, c.stubVersion())
	stub.Ignition.Config.Merge = []resource{child}
	return stub.encode()
}

// Inline is a stub that holds the config, gzipped. With an error, it is still the smallest form.
func (c Config) Inline(p Platform) ([]byte, error) {
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // the level is valid
	_, _ = packer.Write(c.Text)                                     // a buffer takes all
	_ = packer.Close()
	child := embedded(packed.Bytes())
	child.Compression = "gzip"
	var stub document
	stub.Ignition.Version, stub.Ignition.Config.Merge = c.stubVersion(), []resource{child}
	text := stub.encode()
	// Base64 can cost more than gzip saves.
	if p.Check(text) != nil && len(c.Text) < len(text) {
		text = c.Text
	}
	return text, p.Check(text)
}
