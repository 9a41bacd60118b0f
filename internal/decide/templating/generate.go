package templating

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	digits  = "0123456789"
	symbols = "~!@#$%^&*()-_+={}[]\\|<,>.?/\"';:`"

	longestRun        = 255
	longestExpression = 1024
)

var classes = map[byte]string{'w': letters + digits + "_", 'd': digits, 'a': letters + digits, 'A': symbols}

// Generate replaces each [CHARACTERS]{COUNT} of an expression by random ones of those characters. OpenShift
// leaves what it cannot read in the value as it is, so that a typing mistake becomes the password. Here it is an error.
func Generate(expression string, random func(below int) int) (string, error) {
	if len(expression) > longestExpression {
		return "", fmt.Errorf("an expression may have at most %d characters", longestExpression)
	}
	if !strings.Contains(expression, "[") {
		return "", errors.New("it has nothing to generate: write it as in [a-zA-Z0-9]{16}")
	}
	var value strings.Builder
	for {
		literal, rest, found := strings.Cut(expression, "[")
		if value.WriteString(literal); !found {
			return value.String(), nil
		}
		class, rest, closed := strings.Cut(rest, "]{")
		count, rest, counted := strings.Cut(rest, "}")
		if !closed || !counted {
			return "", errors.New("each [ must begin characters and their count, as in [a-zA-Z0-9]{16}")
		}
		alphabet, err := alphabetOf(class)
		if err != nil {
			return "", err
		}
		length, err := strconv.ParseUint(count, 10, 16)
		if err != nil || length < 1 || length > longestRun {
			return "", fmt.Errorf("the count {%s} must be one number from 1 to %d", count, longestRun)
		}
		for range length {
			value.WriteByte(alphabet[random(len(alphabet))])
		}
		expression = rest
	}
}

func alphabetOf(class string) (alphabet []byte, _ error) {
	plain := func(c byte) bool { return strings.IndexByte(letters+digits, c) >= 0 }
	for rest := class; rest != ""; {
		switch {
		case len(rest) >= 2 && rest[0] == '\\' && classes[rest[1]] != "":
			alphabet, rest = append(alphabet, classes[rest[1]]...), rest[2:]
		case len(rest) >= 3 && rest[1] == '-' && plain(rest[0]) && plain(rest[2]):
			if rest[0] > rest[2] {
				return nil, fmt.Errorf("the range %s runs backwards", rest[:3])
			}
			for c := rest[0]; c <= rest[2]; c++ {
				if plain(c) {
					alphabet = append(alphabet, c)
				}
			}
			rest = rest[3:]
		case plain(rest[0]):
			alphabet, rest = append(alphabet, rest[0]), rest[1:]
		default:
			return nil, fmt.Errorf(`%q may hold only letters, digits, ranges such as a-z, and \w, \d, \a or \A`, "["+class+"]")
		}
	}
	if len(alphabet) == 0 {
		return nil, errors.New("[] holds no character")
	}
	slices.Sort(alphabet)
	return slices.Compact(alphabet), nil
}
