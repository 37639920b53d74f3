package fakedriver

import (
	"archive/tar"
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// answerAboutFiles serves a flat set of regular files. There are no directories or users.
func (m *Machine) answerAboutFiles(conn *wire.Conn, req wire.Request) error {
	switch req.Op {
	case wire.OpWrite:
		return with(req, func(w wire.Write) error {
			data, err := io.ReadAll(conn.DataReader())
			if err != nil {
				return err
			}
			m.writeFile(w.Path.Path, data)
			return reply(conn, describe(w.Path.Path, data))
		})
	case wire.OpRead:
		return with(req, func(r wire.Read) error {
			data, err := m.readFile(r.Path.Path)
			if err != nil {
				return err
			}
			offset, length := r.Within(int64(len(data)))
			return replyWithData(conn, wire.ReadResult{Info: describe(r.Path.Path, data), Offset: offset, Length: length}, data[offset:][:length])
		})
	case wire.OpStat:
		return with(req, func(p wire.Path) error {
			data, err := m.readFile(p.Path)
			if err != nil {
				return err
			}
			return reply(conn, describe(p.Path, data))
		})
	case wire.OpScan:
		return replyWithData(conn, nil, m.scan())
	case wire.OpPack:
		return m.pack(conn)
	case wire.OpApplyLayer:
		return m.applyLayer(conn)
	default:
		return wire.Errorf(wire.CodeUnsupported, "the fake agent lacks %s", req.Op)
	}
}

func describe(name string, data []byte) wire.FileInfo {
	name = path.Join("/", name)
	return wire.FileInfo{Path: name, Name: path.Base(name), Size: int64(len(data)), Mode: 0o644}
}

func (m *Machine) writeFile(name string, data []byte) {
	m.update(func() {
		m.files[path.Join("/", name)] = data
		m.memory.Changes++
	})
}

func (m *Machine) readFile(name string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	data, ok := m.files[path.Join("/", name)]
	if !ok {
		return nil, wire.Errorf(wire.CodeFileNotFound, "%s does not exist", name)
	}
	return data, nil
}

// scan gives each file a change time that follows its content.
func (m *Machine) scan() (records []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(m.files)) {
		data := m.files[name]
		entry := wire.ScanEntry{Path: name, Mode: 0o644, Links: 1, Size: int64(len(data)), ChangeTime: int64(crc32.ChecksumIEEE(data))}
		records = entry.Append(records)
	}
	return records
}

func (m *Machine) pack(conn *wire.Conn) error {
	names, err := io.ReadAll(conn.DataReader())
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for name := range strings.SplitSeq(string(names), "\x00") {
		data, err := m.readFile(name)
		if err != nil {
			continue
		}
		if err := out.WriteHeader(&tar.Header{Name: name[1:], Mode: 0o644, Size: int64(len(data))}); err != nil {
			return err
		}
		if _, err := out.Write(data); err != nil {
			return err
		}
	}
	if err := out.Close(); err != nil {
		return err
	}
	return replyWithData(conn, nil, packed.Bytes())
}

func (m *Machine) applyLayer(conn *wire.Conn) error {
	layer, err := io.ReadAll(conn.DataReader())
	if err != nil {
		return err
	}
	for in := tar.NewReader(bytes.NewReader(layer)); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return reply(conn, nil)
		}
		if err != nil {
			return err
		}
		data, err := io.ReadAll(in)
		if err != nil {
			return err
		}
		m.writeFile(header.Name, data)
	}
}
