package wire

import (
	"encoding/binary"
	"io"
	"io/fs"
)

// ScanEntry is the metadata of one file of the root file system. It travels as
// a binary record, because names need not be text.
type ScanEntry struct {
	// Path is absolute and clean. A directory comes before what it holds.
	Path       string
	LinkTarget string
	Mode       fs.FileMode
	UID, GID   uint32
	Links      uint32
	Size       int64
	// ModTime and ChangeTime are in Unix nanoseconds.
	ModTime, ChangeTime int64
	Inode               uint64
}

const scanRecordSize = 52

// Append appends e's record to buf.
func (e ScanEntry) Append(buf []byte) []byte {
	order := binary.BigEndian
	buf = order.AppendUint16(buf, uint16(len(e.Path)))
	buf = order.AppendUint16(buf, uint16(len(e.LinkTarget)))
	for _, v := range [...]uint32{uint32(e.Mode), e.UID, e.GID, e.Links} {
		buf = order.AppendUint32(buf, v)
	}
	for _, v := range [...]uint64{uint64(e.Size), uint64(e.ModTime), uint64(e.ChangeTime), e.Inode} {
		buf = order.AppendUint64(buf, v)
	}
	return append(append(buf, e.Path...), e.LinkTarget...)
}

// ReadScanEntry reads one record. It returns io.EOF only between records.
func ReadScanEntry(r io.Reader) (ScanEntry, error) {
	var fixed [scanRecordSize]byte
	if _, err := io.ReadFull(r, fixed[:]); err != nil {
		return ScanEntry{}, err
	}
	order := binary.BigEndian
	pathSize, targetSize := int(order.Uint16(fixed[0:])), int(order.Uint16(fixed[2:]))
	if targetSize > MaxPath {
		return ScanEntry{}, Malformed("a link of over %d bytes", MaxPath)
	}
	names := make([]byte, pathSize+targetSize)
	if _, err := io.ReadFull(r, names); err != nil {
		return ScanEntry{}, unexpected(err)
	}
	return ScanEntry{
		Path:       string(names[:pathSize]),
		LinkTarget: string(names[pathSize:]),
		Mode:       fs.FileMode(order.Uint32(fixed[4:])),
		UID:        order.Uint32(fixed[8:]),
		GID:        order.Uint32(fixed[12:]),
		Links:      order.Uint32(fixed[16:]),
		Size:       int64(order.Uint64(fixed[20:])),
		ModTime:    int64(order.Uint64(fixed[28:])),
		ChangeTime: int64(order.Uint64(fixed[36:])),
		Inode:      order.Uint64(fixed[44:]),
	}, nil
}

// LiteralRecord, as a PAX record of a layer's entry, says that it is a file although it is named as a whiteout is.
const LiteralRecord = "BRIG.literal"

// ModeRemoved, as the mode of an entry from [OpScanChanges], says that what the template has at
// and below its path is gone. An entry for the same path may follow.
const ModeRemoved = fs.ModeIrregular
