package fstree

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"path"
	"strings"
	"time"
)

// Writer writes nodes as a layer. Its output depends on nothing but the nodes.
type Writer struct {
	tar      *tar.Writer
	names    map[*Node]string
	timeless bool
}

// NewWriter returns a Writer, which the caller must close.
func NewWriter(w io.Writer) *Writer {
	return &Writer{tar: tar.NewWriter(w), names: map[*Node]string{}}
}

// Fingerprint returns a hash of all that add writes, except the times.
func Fingerprint(add func(*Writer) error) (string, error) {
	hash := sha256.New()
	w := NewWriter(hash)
	w.timeless = true
	err := add(w)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Add writes node, without what is below it. A file that is added again becomes a hard link.
func (w *Writer) Add(name string, node *Node) error {
	h := &tar.Header{
		Name: strings.TrimPrefix(path.Clean("/"+name), "/"), Format: tar.FormatPAX,
		Mode: int64(node.Perm), Uid: int(node.UID), Gid: int(node.GID), ModTime: node.ModTime,
		PAXRecords: map[string]string{},
	}
	if w.timeless {
		h.ModTime = time.Time{}
	}
	for key, value := range node.Xattrs {
		h.PAXRecords[xattrRecordPrefix+key] = value
	}
	switch first, linked := w.names[node]; {
	case node.Kind == Directory:
		h.Typeflag, h.Name = tar.TypeDir, path.Clean(h.Name)+"/"
	case node.Kind == Symlink:
		h.Typeflag, h.Linkname = tar.TypeSymlink, node.Target
	case node.Kind == FIFO:
		h.Typeflag = tar.TypeFifo
	case linked && first != h.Name:
		h.Typeflag, h.Linkname = tar.TypeLink, first
	default:
		h.Typeflag, h.Size = tar.TypeReg, node.Size
		w.names[node] = h.Name
	}
	MarkLiteral(h)
	if err := w.tar.WriteHeader(h); err != nil || h.Size == 0 {
		return err
	}
	content, err := node.Open()
	if err != nil {
		return err
	}
	_, err = io.Copy(w.tar, content)
	return err
}

// Close ends the layer.
func (w *Writer) Close() error { return w.tar.Close() }
