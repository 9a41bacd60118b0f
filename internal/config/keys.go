package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// Key is one setting, or a section of them, as the tags of its field describe it.
type Key struct {
	// Name has the sections before it, as in node.maxPods.
	Name string
	// Doc is the comment in the file of defaults.
	Doc string
	// Default is the value that an unset key has, as YAML. A key that has none to show has an Example.
	Default, Example string
	// Path is "file" or "folder" for a path that must exist, and "output" for one that is made.
	Path string
	// Live keys take effect without a restart.
	Live    bool
	Section bool

	index []int
}

// Keys lists the keys in the order of File, each section before what is in it.
var Keys = sync.OnceValue(func() []Key { return keysOf(reflect.TypeFor[File](), "", nil) })

func keysOf(section reflect.Type, prefix string, index []int) (keys []Key) {
	for _, field := range reflect.VisibleFields(section) {
		if !field.IsExported() || field.Anonymous {
			continue
		}
		tag := field.Tag.Get
		key := Key{
			Name: prefix + keyOf(field), Doc: tag("doc"), Default: tag("default"), Example: tag("example"), Path: tag("path"),
			Live: tag("live") != "", Section: field.Type.Kind() == reflect.Struct, index: slices.Concat(index, field.Index),
		}
		if keys = append(keys, key); key.Section {
			keys = append(keys, keysOf(field.Type, key.Name+".", key.index)...)
		}
	}
	return keys
}

func keyOf(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
	return name
}

func (k Key) last() string { return k.Name[strings.LastIndexByte(k.Name, '.')+1:] }

func (k Key) in(file *File) reflect.Value { return reflect.ValueOf(file).Elem().FieldByIndex(k.index) }

// isSet is false also for an empty list.
func (k Key) isSet(file *File) bool {
	value := k.in(file)
	return !value.IsZero() && (value.Kind() != reflect.Map && value.Kind() != reflect.Slice || value.Len() > 0)
}

// WithDefaults returns the file with each unset key at its default, if it has one.
func (f *File) WithDefaults() File {
	filled := *f
	for _, key := range Keys() {
		if key.Default != "" && !key.isSet(&filled) {
			// A test reads every default.
			_ = yaml.Unmarshal([]byte(key.Default), key.in(&filled).Addr().Interface())
		}
	}
	return filled
}

// WithDefaults returns the settings with each unset key at its default, if it has one.
func (n Node) WithDefaults() Node { return (&File{Node: n}).WithDefaults().Node }

// Defaults is a file with every key and its comment. Keys without a default are commented out.
func Defaults() string {
	var text strings.Builder
	text.WriteString("# Settings for \"wherry up --config FILE\", each at its default. Flags win over them.\n" +
		"# Paths are relative to this file. A key marked (live) takes effect when the file is saved.\n")
	for _, key := range Keys() {
		indent := strings.Repeat("  ", strings.Count(key.Name, "."))
		if indent == "" {
			text.WriteString("\n")
		}
		doc := key.Doc
		if key.Live {
			doc += " (live)"
		}
		writeComment(&text, indent, doc)
		switch {
		case key.Section:
			fmt.Fprintf(&text, "%s%s:\n", indent, key.last())
		case key.Default != "":
			fmt.Fprintf(&text, "%s%s: %s\n", indent, key.last(), key.Default)
		default:
			fmt.Fprintf(&text, "%s# %s: %s\n", indent, key.last(), key.Example)
		}
	}
	return text.String()
}

func writeComment(text *strings.Builder, indent, comment string) {
	const width = 100
	line := indent + "#"
	for word := range strings.FieldsSeq(comment) {
		if len(line)+1+len(word) > width {
			text.WriteString(line + "\n")
			line = indent + "#"
		}
		line += " " + word
	}
	text.WriteString(line + "\n")
}
