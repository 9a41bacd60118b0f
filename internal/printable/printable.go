// Package printable keeps a stranger's text from steering a terminal, or from passing for a line of a log.
package printable

import (
	"strconv"
	"strings"
)

// Line replaces each character that does not print, line breaks too, with a question mark.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}
