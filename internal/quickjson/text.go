package quickjson

import (
	"encoding/json"
	"unicode/utf8"
)

// needsCare marks the bytes that may not stand for themselves in a string.
var needsCare = func() (marks [256]bool) {
	for b := range marks {
		marks[b] = b < ' ' || b >= utf8.RuneSelf || b == '"' || b == '\\' || b == '<' || b == '>' || b == '&'
	}
	return marks
}()

func (o *output) quote(text string) {
	o.add(`"`)
	for {
		plain := 0
		for plain < len(text) && !needsCare[text[plain]] {
			plain++
		}
		if o.add(text[:plain]); plain == len(text) {
			break
		}
		switch text = text[plain:]; text[0] {
		case '\n':
			o.add(`\n`)
		case '"', '\\':
			o.bytes = append(o.bytes, '\\', text[0])
		default:
			rest, _ := json.Marshal(text) // a string has an encoding
			o.bytes = append(o.bytes, rest[1:]...)
			return
		}
		text = text[1:]
	}
	o.add(`"`)
}

// isFieldSet reports whether raw is compact JSON of nothing but objects, whose keys encoding/json would leave as they are.
func isFieldSet(raw []byte) bool {
	depth := 0
	for i := 0; ; {
		if i == len(raw) || raw[i] != '{' {
			return false
		}
		depth, i = depth+1, i+1
		if i < len(raw) && raw[i] == '}' {
			for ; i < len(raw) && raw[i] == '}' && depth > 0; i++ {
				depth--
			}
			if depth == 0 || i == len(raw) || raw[i] != ',' {
				return depth == 0 && i == len(raw)
			}
			i++
		}
		if i = afterKey(raw, i); i < 0 {
			return false
		}
	}
}

// afterKey skips a key and its colon, or returns -1.
func afterKey(raw []byte, i int) int {
	if i == len(raw) || raw[i] != '"' {
		return -1
	}
	for i++; i+1 < len(raw); i++ {
		switch b := raw[i]; {
		case !needsCare[b]:
		case b == '\\' && raw[i+1] == '"':
			i++
		case b == '"' && raw[i+1] == ':':
			return i + 2
		default:
			return -1
		}
	}
	return -1
}
