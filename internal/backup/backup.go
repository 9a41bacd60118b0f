// Package backup is the file that holds a cluster's objects and its authority.
//
//	wherry backup FORMAT\n
//	SIZE SHA256\n           of all that follows
//	gzip of JSON lines      the Cluster, and then a snapshot: its revision and count, and each object
package backup

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/store"
)

const (
	// format is the version of the file. One with a higher version is refused.
	format = 1
	magic  = "wherry backup "
)

// Backup is a cluster at one moment.
type Backup struct {
	Cluster
	store.Snapshot
}

// Cluster is all of a backup but its objects.
type Cluster struct {
	Made time.Time `json:"made"`
	// Authority is its certificate and its key, as PEM.
	Authority   string       `json:"authority"`
	PodCIDR     netip.Prefix `json:"podCIDR"`
	ServiceCIDR netip.Prefix `json:"serviceCIDR"`
	// Domain is empty for cluster.local.
	Domain string `json:"domain,omitempty"`
	// CloudProvider is empty unless it is external.
	CloudProvider string `json:"cloudProvider,omitempty"`
	// NodeName and NodeRange are those of the node on the server that made the backup, if it has one.
	NodeName  string       `json:"nodeName,omitempty"`
	NodeRange netip.Prefix `json:"nodeRange,omitzero"`
}

// Encode returns the file.
func (b *Backup) Encode() ([]byte, error) {
	var body bytes.Buffer
	packer := gzip.NewWriter(&body)
	if err := errors.Join(json.NewEncoder(packer).Encode(b.Cluster), WriteSnapshot(packer, b.Snapshot), packer.Close()); err != nil {
		return nil, err
	}
	return frame(body.Bytes()), nil
}

func frame(body []byte) []byte {
	return append(fmt.Appendf(nil, "%s%d\n%d %x\n", magic, format, len(body), sha256.Sum256(body)), body...)
}

// Is reports whether a file begins as a backup of any format does.
func Is(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }() // it was only read
	start := make([]byte, len(magic))
	_, err = io.ReadFull(file, start)
	return err == nil && string(start) == magic
}

// ErrDamaged means that a file was a backup, and has been cut short or altered.
var ErrDamaged = errors.New("it is damaged")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// Read reads a whole file, and checks all that can be checked without the keys of encrypted objects.
func Read(file io.Reader) (*Backup, error) {
	body, err := unframe(bufio.NewReader(file))
	if err != nil {
		return nil, err
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, damaged("it cannot be unpacked (%v)", err)
	}
	b, lines := &Backup{}, newLines(unpacked)
	if err := lines.next(&b.Cluster); err != nil {
		return nil, err
	}
	if err := b.check(); err != nil {
		return nil, damaged("%v", err)
	}
	if b.Snapshot, err = lines.snapshot(); err != nil {
		return nil, err
	}
	return b, nil
}

// unframe returns the body once its checksum holds, so that damage is never taken for anything else.
func unframe(file *bufio.Reader) ([]byte, error) {
	first, err := file.ReadSlice('\n')
	version, marked := strings.CutPrefix(string(first), magic)
	switch number, unreadable := strconv.Atoi(strings.TrimSpace(version)); {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull):
		return nil, err
	case len(first) == 0:
		return nil, errors.New("it is empty")
	case !marked:
		return nil, errors.New(`it is not a file that "wherry backup" wrote`)
	case unreadable != nil || number < 1:
		return nil, damaged("it has no format version")
	case number > format:
		return nil, fmt.Errorf("it has format %d, and this wherry reads up to %d: use a newer wherry", number, format)
	case strings.HasSuffix(version, "\r\n"):
		return nil, damaged("its line ends were changed, as by a copy in text mode")
	}
	second, _ := file.ReadSlice('\n') // what is wrong shows below
	length, sum, _ := strings.Cut(string(second), " ")
	size, err := strconv.ParseUint(length, 10, 63)
	if err != nil || len(sum) != 2*sha256.Size+1 || size > maxUnpacked {
		return nil, damaged("its size and checksum are cut short or unreadable")
	}
	body, err := io.ReadAll(io.LimitReader(file, int64(size)+1))
	switch {
	case err != nil:
		return nil, err
	case uint64(len(body)) < size:
		return nil, damaged("it is cut short, with %d of its bytes missing", size-uint64(len(body)))
	case uint64(len(body)) > size:
		return nil, damaged("something was added to its end")
	case fmt.Sprintf("%x\n", sha256.Sum256(body)) != sum:
		return nil, damaged("it fails its checksum")
	}
	return body, nil
}

func (c Cluster) check() error {
	if _, err := pki.ParseAuthority([]byte(c.Authority)); err != nil {
		return errors.New("its certificate authority is unreadable")
	}
	if _, err := config.PodRange().Parse("its pod range", c.PodCIDR.String()); err != nil {
		return err
	}
	if _, err := config.ServiceRange().Parse("its service range", c.ServiceCIDR.String()); err != nil {
		return err
	}
	switch {
	case c.PodCIDR.Overlaps(c.ServiceCIDR):
		return errors.New("its pod range overlaps its service range")
	case c.NodeName != "" && len(validation.IsDNS1123Subdomain(c.NodeName)) > 0:
		return fmt.Errorf("%.80q is not the name of a node", c.NodeName)
	case c.NodeRange.IsValid() && !mesh.IsRangeOf(c.NodeRange, c.PodCIDR):
		return fmt.Errorf("its node's range %s is no part of its pod range", c.NodeRange)
	case c.Domain != "":
		return config.CheckDomain("its domain", c.Domain)
	}
	return nil
}
