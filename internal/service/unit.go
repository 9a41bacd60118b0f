// Package service is wherry as systemd sees it: a unit, and the word that it is ready.
package service

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"strings"
)

const (
	// Name is the file name of the unit.
	Name = "wherry.service"
	// InstalledFile is where an administrator's own units go.
	InstalledFile = "/etc/systemd/system/" + Name
	// PackagedProgram is where a package puts the binary.
	PackagedProgram = "/usr/bin/wherry"
)

const header = "# Written by wherry, which may replace it. Make changes with: systemctl edit wherry\n"

// IsOwn reports whether Unit wrote the text of a unit file.
func IsOwn(unit []byte) bool { return bytes.HasPrefix(unit, []byte(header)) }

// Runs reports whether a process belongs to the unit.
func Runs(pid int) bool {
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)) // one that has ended does not
	return bytes.Contains(groups, []byte("/"+Name))
}

// Options say what a unit runs. The zero value is the unit of a package.
type Options struct {
	// Program is an absolute path.
	Program string
	// Arguments begin with "up" or "join".
	Arguments   []string
	Description string
	// DataDir is waited for, in case it is on a disk of its own.
	DataDir string
}

// Unit returns the text of a unit file.
func Unit(o Options) string {
	if len(o.Arguments) == 0 {
		o.Arguments = []string{"up"}
	}
	words := []string{quote(cmp.Or(o.Program, PackagedProgram))}
	for _, argument := range o.Arguments {
		words = append(words, quote(strings.ReplaceAll(argument, "$", "$$")))
	}
	return header + fmt.Sprintf(`[Unit]
Description=%s
Wants=network-online.target
After=network-online.target containerd.service
RequiresMountsFor=%s
StartLimitIntervalSec=0

[Service]
Type=notify
# Further flags go in this file, as WHERRY_FLAGS="--config /etc/wherry/config.yaml".
EnvironmentFile=-/etc/default/wherry
ExecStart=%s $WHERRY_FLAGS
ExecReload=/bin/sh -c 'kill -HUP $$0' $MAINPID
TimeoutStartSec=5min
# "wherry down" ends it with success, and so is not undone.
Restart=on-failure
RestartSec=5s
# Containers, their monitor and mount helpers outlive wherry. The next start adopts them.
KillMode=process
Delegate=yes
OOMPolicy=continue
OOMScoreAdjust=-999
LimitNOFILE=1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`, cmp.Or(strings.ReplaceAll(strings.Join(strings.Fields(o.Description), " "), "%", "%%"), "wherry, a Kubernetes cluster"),
		quote(cmp.Or(o.DataDir, "/var/lib/wherry")), strings.Join(words, " "))
}

// quote makes one word of any text, in which systemd finds no specifier or escape.
func quote(word string) string {
	word = strings.ReplaceAll(word, "%", "%%")
	if word != "" && !strings.ContainsFunc(word, func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`"'\;`, r) }) {
		return word
	}
	quoted := []byte{'"'}
	for _, b := range []byte(word) {
		switch {
		case b == '"' || b == '\\':
			quoted = append(quoted, '\\', b)
		case b < ' ' || b == 0x7f:
			quoted = fmt.Appendf(quoted, `\x%02x`, b)
		default:
			quoted = append(quoted, b)
		}
	}
	return string(quoted) + `"`
}
