package standin

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// needless are the flags that envtest always gives, and whose purpose is met without them.
var needless = []string{
	"advertise-address", "advertise-client-urls", "allow-privileged", "insecure-bind-address", "insecure-port", "listen-peer-urls",
	"service-account-issuer", "service-account-key-file", "service-account-signing-key-file", "unsafe-no-fsync",
}

// parse takes every flag, so that no suite has to change, and tells of those that have no effect.
// helped means that the help was asked for, and has been printed.
func parse(flags *pflag.FlagSet, arguments []string, out io.Writer) (helped bool, _ error) {
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.Usage = func() {}
	if err := flags.Parse(arguments); errors.Is(err, pflag.ErrHelp) {
		_, err := fmt.Fprintf(out, "This is wherry, standing in for %s under envtest. Other flags than these have no effect:\n\n%s", flags.Name(), flags.FlagUsages())
		return true, err
	} else if err != nil {
		return false, err
	}
	for _, argument := range arguments {
		name, _, _ := strings.Cut(argument, "=")
		if name, isFlag := strings.CutPrefix(name, "--"); isFlag && flags.Lookup(name) == nil && !slices.Contains(needless, name) {
			note(out, "the flag %q has no effect", "--"+name)
		}
	}
	return false, nil
}

func note(out io.Writer, format string, arguments ...any) {
	_, _ = fmt.Fprintf(out, "wherry: "+format+"\n", arguments...) // envtest mostly discards it anyway
}
