package ignite

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// A config drive is ISO 9660 (ECMA-119) with Rock Ridge names. Its tree never varies, so each part has a fixed
// sector, and the same config always gives the same image.
const (
	descriptorSector = 16 + iota
	terminatorSector
	littlePathsSector
	bigPathsSector
	rootSector
	openstackSector
	latestSector
	metaDataSector
	userDataSector

	sectorSize = 2048
	// paddingSectors follow the data, since drives and readers look ahead.
	paddingSectors = 150
)

// ConfigDrive is an ISO image, labelled config-2, that has the config as its user data.
func (c Config) ConfigDrive() []byte {
	id := sha256.Sum256(c.Text)
	id[6], id[8] = id[6]&0x0f|0x80, id[8]&0x3f|0x80 // a UUID of version 8
	metaData := fmt.Appendf(nil, `{"uuid": "%x-%x-%x-%x-%x"}`+"\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:16])
	root, openstack, latest := folder("\x00", rootSector), folder("openstack", openstackSector), folder("latest", latestSector)

	sectors := userDataSector + (len(c.Text)+sectorSize-1)/sectorSize + paddingSectors
	image := make([]byte, sectors*sectorSize)
	put := func(sector int, parts ...[]byte) { copy(image[sector*sectorSize:], slices.Concat(parts...)) }
	paths := pathTable(binary.LittleEndian, root, openstack, latest)
	put(descriptorSector, volumeDescriptor("config-2", sectors, len(paths), root))
	put(terminatorSector, []byte("\xffCD001\x01"))
	put(littlePathsSector, paths)
	put(bigPathsSector, pathTable(binary.BigEndian, root, openstack, latest))
	// The root's first record announces the extensions.
	announcement := slices.Concat(extension("SP", []byte{0xbe, 0xef, 0}), root.attributes(), extension("ER", []byte("\x0a\x00\x00\x01RRIP_1991A")))
	put(rootSector, root.record("\x00", announcement), root.asParent(), openstack.asChild())
	put(openstackSector, openstack.asSelf(), root.asParent(), latest.asChild())
	put(latestSector, latest.asSelf(), openstack.asParent(),
		isoEntry{"meta_data.json", metaDataSector, len(metaData), 0o444}.asChild(), isoEntry{"user_data", userDataSector, len(c.Text), 0o444}.asChild())
	put(metaDataSector, metaData)
	put(userDataSector, c.Text)
	return image
}

type isoEntry struct {
	name         string
	sector, size int
	mode         fs.FileMode
}

func folder(name string, sector int) isoEntry {
	return isoEntry{name, sector, sectorSize, fs.ModeDir | 0o555}
}

func (e isoEntry) asSelf() []byte   { return e.record("\x00", e.attributes()) }
func (e isoEntry) asParent() []byte { return e.record("\x01", e.attributes()) }

func (e isoEntry) asChild() []byte {
	identifier := strings.ToUpper(e.name)
	if !e.mode.IsDir() {
		stem, suffix, _ := strings.Cut(identifier, ".")
		identifier = stem + "." + suffix + ";1"
	}
	return e.record(identifier, slices.Concat(e.attributes(), extension("NM", []byte("\x00"+e.name))))
}

// attributes are the mode, the number of links, the owner and the group.
func (e isoEntry) attributes() []byte {
	kind, links := 0o100000, 1
	if e.mode.IsDir() {
		kind, links = 0o040000, 2
	}
	return extension("PX", slices.Concat(both32(kind|int(e.mode.Perm())), both32(links), both32(0), both32(0)))
}

func (e isoEntry) record(identifier string, extensions []byte) []byte {
	var flags byte
	if e.mode.IsDir() {
		flags = 2
	}
	epoch := []byte{70, 1, 1, 0, 0, 0, 0}
	record := even(slices.Concat([]byte{0, 0}, both32(e.sector), both32(e.size), epoch, []byte{flags, 0, 0}, both16(1), []byte{byte(len(identifier))}, []byte(identifier)))
	record = even(append(record, extensions...))
	record[0] = byte(len(record))
	return record
}

func extension(signature string, data []byte) []byte {
	return slices.Concat([]byte(signature), []byte{byte(4 + len(data)), 1}, data)
}

// pathTable lists folders that are each inside the one before.
func pathTable(order binary.AppendByteOrder, chain ...isoEntry) (table []byte) {
	for i, e := range chain {
		table = order.AppendUint32(append(table, byte(len(e.name)), 0), uint32(e.sector))
		table = even(append(order.AppendUint16(table, uint16(max(i, 1))), strings.ToUpper(e.name)...))
	}
	return table
}

func volumeDescriptor(label string, sectors, pathTableSize int, root isoEntry) []byte {
	d := make([]byte, sectorSize)
	copy(d, "\x01CD001\x01")
	copy(d[8:], fmt.Sprintf("%32s%-32s", "", label))
	copy(d[80:], both32(sectors))
	copy(d[120:], slices.Concat(both16(1), both16(1), both16(sectorSize), both32(pathTableSize)))
	binary.LittleEndian.PutUint32(d[140:], littlePathsSector)
	binary.BigEndian.PutUint32(d[148:], bigPathsSector)
	copy(d[156:], root.record("\x00", nil))
	// No publisher and the like, four dates that are not set, and the version of the structure.
	copy(d[190:], strings.Repeat(" ", 623)+strings.Repeat("0000000000000000\x00", 4)+"\x01")
	return d
}

func both16(n uint16) []byte {
	return binary.BigEndian.AppendUint16(binary.LittleEndian.AppendUint16(nil, n), n)
}

func both32(n int) []byte {
	return binary.BigEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(n)), uint32(n))
}

func even(data []byte) []byte { return append(data, make([]byte, len(data)%2)...) }
