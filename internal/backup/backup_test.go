package backup

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func example() *Backup {
	envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Event"}, Raw: []byte("\x0a\x00")}
	return &Backup{
		Cluster{
			Made: time.Date(2026, time.May, 1, 0, 0, 0, 0, time.UTC), Authority: string(must(must(pki.NewAuthority()).Export())),
			PodCIDR: netip.MustParsePrefix("10.244.0.0/16"), ServiceCIDR: netip.MustParsePrefix("10.96.0.0/16"),
			Domain: "example.test", NodeName: "one", NodeRange: netip.MustParsePrefix("10.244.3.0/24"),
		},
		store.Snapshot{Revision: 77, Objects: []store.Value{
			{Prefix: "/core/events/", Key: "/core/events/default/a", Data: append([]byte("k8s\x00"), must(envelope.Marshal())...), Expires: 1800000000},
			{Prefix: "/core/secrets/", Key: "/core/secrets/default/b", Data: []byte("k8s:enc:aesgcm:v1:first:\x00\xff")},
			{Prefix: "/custom/example.test/cards/", Key: "/custom/example.test/cards/c", Data: []byte(`{"kind":"Card"}`)},
		}},
	}
}

// unpack and pack give the lines of a file, and a file whose checksum holds for any lines.
func unpack(file []byte) []byte {
	return must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(bytes.SplitN(file, []byte("\n"), 3)[2])))))
}

func pack(lines []byte) []byte {
	var body bytes.Buffer
	packer := must(gzip.NewWriterLevel(&body, gzip.BestSpeed))
	must(packer.Write(lines))
	must(0, packer.Close())
	return frame(body.Bytes())
}

func TestABackupReadsAsItWasWritten(t *testing.T) {
	want := example()
	if got, err := Read(bytes.NewReader(must(want.Encode()))); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestEveryCutAndEveryChangedByteIsRefused(t *testing.T) {
	file := must(example().Encode())
	for i := range file {
		if _, err := Read(bytes.NewReader(file[:i])); err == nil || i > len(magic) && !errors.Is(err, ErrDamaged) {
			t.Errorf("the first %d bytes gave %v", i, err)
		}
		for bit := range 8 {
			changed := slices.Clone(file)
			changed[i] ^= 1 << bit
			if _, err := Read(bytes.NewReader(changed)); err == nil {
				t.Errorf("bit %d of byte %d was changed unnoticed", bit, i)
			}
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	file := must(example().Encode())
	lines := string(unpack(file))
	edited := func(old, with string) []byte { return pack([]byte(strings.Replace(lines, old, with, 1))) }
	holding := func(edit func(b *Backup)) []byte {
		b := example()
		edit(b)
		return must(b.Encode())
	}
	for _, c := range []struct {
		want string
		file []byte
	}{
		{"it is empty", nil},
		{"not a file that", []byte("apiVersion: v1\n")},
		{"not a file that", make([]byte, 1<<16)},
		{"has format 2, and this wherry reads up to 1", []byte(magic + "2\nwhatever comes later")},
		{"no format version", []byte(magic + "one\n")},
		{"line ends were changed", bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n"))},
		{"size and checksum", []byte(magic + "1\n99999999999999 " + strings.Repeat("0", 64) + "\n")},
		{"cut short, with 9 of its bytes missing", file[:len(file)-9]},
		{"added to its end", append(slices.Clone(file), '\n')},
		{"fails its checksum", append(slices.Clone(file[:len(file)-20]), make([]byte, 20)...)},
		{"cannot be unpacked", frame([]byte("plain text"))},
		{"entry 1 is unreadable", edited(`{"made"`, `["made"`)},
		{"larger than the limit of 8 MiB", pack(make([]byte, maxLine+1))},
		{"objects are missing", edited(`"objects":3`, `"objects":4000000000`)},
		{"more objects than it counts", edited(`"objects":3`, `"objects":2`)},
		{"out of range", edited(`"revision":77`, `"revision":18446744073709551615`)},
		{"certificate authority is unreadable", holding(func(b *Backup) { b.Authority = string(must(pki.NewAuthority()).PEM()) })},
		{"its pod range", holding(func(b *Backup) { b.PodCIDR = netip.Prefix{} })},
		{"overlaps", holding(func(b *Backup) { b.ServiceCIDR = b.PodCIDR })},
		{"no part of its pod range", holding(func(b *Backup) { b.NodeRange = b.ServiceCIDR })},
		{"its domain", holding(func(b *Backup) { b.Domain = "a b" })},
		{`"../\x1b" is not the name of a node`, holding(func(b *Backup) { b.NodeName = "../\x1b" })},
		{`"/core/events/" is not the key`, holding(func(b *Backup) { b.Objects[0].Key = "/core/events/" })},
		{"there twice", holding(func(b *Backup) { b.Objects[1] = b.Objects[0] })},
		{`"/core/events/default/a" is unreadable`, holding(func(b *Backup) { b.Objects[0].Data = b.Objects[0].Data[:9] })},
		{`"/custom/example.test/cards/c" is unreadable`, holding(func(b *Backup) { b.Objects[2].Data = []byte(`{"password":"hunter2"`) })},
	} {
		if _, err := Read(bytes.NewReader(c.file)); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// FuzzRead tries each input as a file, and as the lines in one, which a fuzzer would never get past the checksum.
func FuzzRead(f *testing.F) {
	file := must(example().Encode())
	f.Add(file)
	f.Add(unpack(file))
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, file := range [][]byte{input, pack(input)} {
			read, err := Read(bytes.NewReader(file))
			if err != nil {
				continue
			}
			written, err := read.Encode()
			if err != nil {
				continue // not every time that can be read can be written
			}
			if again, err := Read(bytes.NewReader(written)); err != nil || !reflect.DeepEqual(again.Snapshot, read.Snapshot) {
				t.Fatalf("what was read does not read again: %v", err)
			}
		}
	})
}
