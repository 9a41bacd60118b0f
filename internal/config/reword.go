package config

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// longestKey bounds the search for a near key, and what is quoted of a file that is not settings at all.
const longestKey = 64

// reword takes Go's type names out of the decoder's errors, and adds what is hard to see in the file.
func reword(err error, file []byte) error {
	return errors.New(strings.Join(rewordEach(err, file), "; "))
}

// rewordEach returns the decoder's complaints, which begin "line N: " if it knows where.
func rewordEach(err error, file []byte) []string {
	texts := []string{strings.TrimPrefix(err.Error(), "yaml: ")}
	if problems, ok := errors.AsType[*yaml.TypeError](err); ok {
		texts = slices.Clone(problems.Errors)
	}
	for i := range texts {
		if found := regexp.MustCompile(`(?s)^(line \d+: )field (.*) not found in type ([\w.]+)$`).FindStringSubmatch(texts[i]); found != nil {
			texts[i] = found[1] + unknownKey(found[2], found[3])
			continue
		}
		for _, rule := range [][2]string{
			{`cannot unmarshal (.*?) into config\.\w+`, `found $1 where settings belong`},
			{`cannot unmarshal (.*?) into map\[string\][\w.]+`, `found $1 where names with values belong`},
			{`cannot unmarshal (.*?) into bool`, `found $1 where true or false belongs`},
			{`cannot unmarshal (.*?) into u?int\d*`, `found $1 where a number belongs, without quotes`},
			{`cannot unmarshal (.*?) into time\.Duration`, `found $1 where a time belongs, such as 90m or 720h`},
			{`cannot unmarshal (.*?) into (\[\][\w.]+|podlife\.Sysctls)`, `found $1 where a list belongs, such as [a, b]`},
			{`cannot unmarshal (.*?) into string`, `found $1 where a single value belongs`},
		} {
			texts[i] = regexp.MustCompile(rule[0]).ReplaceAllString(texts[i], rule[1])
		}
	}
	texts[0] += pastingFault(string(file))
	return texts
}

// unknownKey words a key that the struct type of this name lacks, with the key that was likely meant.
func unknownKey(name, inType string) string {
	text := fmt.Sprintf("there is no setting %q here", name)
	if len(name) > longestKey {
		return fmt.Sprintf("there is no setting %.*q here", longestKey, name)
	}
	var siblings []string
	for _, field := range fieldsOf(reflect.TypeFor[File](), inType) {
		siblings = append(siblings, keyOf(field))
	}
	fold := strings.NewReplacer("-", "", "_", "")
	distance := func(key string) int {
		return levenshtein.ComputeDistance(strings.ToLower(fold.Replace(name)), strings.ToLower(key))
	}
	var nearest string
	if len(siblings) > 0 {
		nearest = slices.MinFunc(siblings, func(a, b string) int { return distance(a) - distance(b) })
	}
	for _, key := range Keys() {
		if distance(nearest) > 0 && (distance(key.last()) == 0 || key.Name == name) {
			return fmt.Sprintf("%s: did you mean %s, with each part indented under the one before?", text, key.Name)
		}
	}
	if nearest != "" && distance(nearest) <= max(2, len(name)/3) {
		return fmt.Sprintf("%s: did you mean %q?", text, nearest)
	}
	return fmt.Sprintf("%s: the settings are %s", text, strings.Join(siblings, ", "))
}

// fieldsOf finds the struct type of this name within another type, and returns its settings.
func fieldsOf(within reflect.Type, name string) []reflect.StructField {
	switch within.Kind() {
	case reflect.Map, reflect.Slice, reflect.Pointer:
		return fieldsOf(within.Elem(), name)
	case reflect.Struct:
		fields := slices.DeleteFunc(reflect.VisibleFields(within), func(field reflect.StructField) bool { return !field.IsExported() || field.Anonymous })
		if within.String() == name {
			return fields
		}
		for _, field := range fields {
			if found := fieldsOf(field.Type, name); found != nil {
				return found
			}
		}
	}
	return nil
}

func pastingFault(file string) string {
	for i, line := range strings.Split(file, "\n") {
		content := strings.TrimLeft(line, " ")
		switch {
		case strings.HasPrefix(content, "#"):
		case strings.HasPrefix(content, "```"):
			return fmt.Sprintf(" (line %d is a Markdown fence: delete it)", i+1)
		case strings.HasPrefix(content, "\t") && !strings.HasPrefix(file, "{"):
			return fmt.Sprintf(" (line %d is indented with a tab: use spaces)", i+1)
		case strings.Contains(content, "\u00a0"):
			return fmt.Sprintf(" (line %d has a no-break space: type an ordinary one)", i+1)
		}
	}
	return ""
}
