package snapshot

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const (
	manifestMagic = "BRIGOBJ1"
	// extentSize is the encoded size of an extent.
	extentSize = 8 + 4 + len(chunkID{})
)

// manifest lists the content of one object.
type manifest struct {
	Key string `json:"key"`
	// Writer is the id of the store that wrote the object.
	Writer string `json:"writer"`
	Files  []file `json:"files"`
}

type file struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	// Count is how many encoded extents are this file's.
	Count   int `json:"extents"`
	extents []extent
}

// extent places a chunk in a file. What no extent covers is zero.
type extent struct {
	offset int64
	length uint32
	id     chunkID
}

func byOffset(a, b extent) int { return cmp.Compare(a.offset, b.offset) }

// chunks returns the distinct chunks of the object, in order of first use.
func (m *manifest) chunks() []chunkID {
	ids, seen := make([]chunkID, 0, m.count()), make(map[chunkID]bool, m.count())
	for _, f := range m.Files {
		for _, e := range f.extents {
			if !seen[e.id] {
				seen[e.id] = true
				ids = append(ids, e.id)
			}
		}
	}
	return ids
}

func (m *manifest) count() (extents int) {
	for _, f := range m.Files {
		extents += len(f.extents)
	}
	return extents
}

func (m *manifest) size() (total int64) {
	for _, f := range m.Files {
		for _, e := range f.extents {
			total += int64(e.length)
		}
	}
	return total
}

func (m *manifest) encode(c *codec) ([]byte, error) {
	body, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	body = append(slices.Grow(body, 1+m.count()*extentSize), '\n')
	for _, f := range m.Files {
		for _, e := range f.extents {
			body = binary.LittleEndian.AppendUint64(body, uint64(e.offset))
			body = binary.LittleEndian.AppendUint32(body, e.length)
			body = append(body, e.id[:]...)
		}
	}
	if len(body) > maxDecoded {
		return nil, fmt.Errorf("object %s has too many chunks", m.Key)
	}
	id := c.name(body)
	return c.sealWith(c.manifestEncoder, append([]byte(manifestMagic), id[:]...), body, id), nil
}

// decodeManifest fails only with a snapshot_damaged error.
func decodeManifest(c *codec, key string, data []byte) (*manifest, error) {
	m, err := parseManifest(c, data)
	if err == nil && m.Key != key {
		err = fmt.Errorf("it belongs to %q", m.Key)
	}
	if err != nil {
		return nil, damaged(key, "its manifest can't be read: %v", err)
	}
	return m, nil
}

func parseManifest(c *codec, data []byte) (*manifest, error) {
	var id chunkID
	data, ok := bytes.CutPrefix(data, []byte(manifestMagic))
	if !ok || len(data) < len(id) {
		return nil, errors.New("its header is wrong")
	}
	body, err := c.open(nil, data[len(id):], chunkID(data))
	if err != nil {
		return nil, err
	}
	header, body, _ := bytes.Cut(body, []byte("\n"))
	var m manifest
	if err := json.Unmarshal(header, &m); err != nil {
		return nil, err
	}
	for i := range m.Files {
		f := &m.Files[i]
		if f.Count < 0 || f.Count > len(body)/extentSize {
			return nil, errors.New("it is cut short")
		}
		f.extents = make([]extent, f.Count)
		for j := range f.extents {
			f.extents[j] = extent{int64(binary.LittleEndian.Uint64(body)), binary.LittleEndian.Uint32(body[8:]), chunkID(body[12:])}
			body = body[extentSize:]
		}
	}
	return &m, nil
}
