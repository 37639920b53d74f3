package reflink

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"syscall"
)

// Usage is the room that some files take, with each shared block counted once. The zero Usage is none.
type Usage struct {
	// blocks has, for each device, ranges that are in order and apart.
	blocks map[uint64][]Range
	// unplaced counts the bytes whose place is not known.
	unplaced int64
}

// Measure returns the usage of a file or a tree. What can't be read takes none.
func Measure(path string) Usage {
	var files []Usage
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files = append(files, measureFile(name))
		}
		return nil
	})
	return Union(files...)
}

func measureFile(path string) (u Usage) {
	f, err := os.Open(path)
	if err != nil {
		return u
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return u
	}
	extents, err := mapExtents(f, 0)
	if err != nil {
		return Usage{unplaced: info.Sys().(*syscall.Stat_t).Blocks * 512}
	}
	u.blocks = map[uint64][]Range{}
	for _, e := range extents {
		if e.placed() {
			u.blocks[device(info)] = append(u.blocks[device(info)], Range{e.physical, e.physical + e.length})
		} else {
			u.unplaced += e.length
		}
	}
	return u
}

// Union returns the usage of all the files together.
func Union(usages ...Usage) Usage {
	all := Usage{blocks: map[uint64][]Range{}}
	for _, u := range usages {
		all.unplaced += u.unplaced
		for dev, ranges := range u.blocks {
			all.blocks[dev] = append(all.blocks[dev], ranges...)
		}
	}
	for dev, ranges := range all.blocks {
		slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
		var joined []Range
		for _, r := range ranges {
			joined = Append(joined, r)
		}
		all.blocks[dev] = joined
	}
	return all
}

// Bytes returns the room taken.
func (u Usage) Bytes() int64 {
	total := u.unplaced
	for _, ranges := range u.blocks {
		for _, r := range ranges {
			total += r.End - r.Start
		}
	}
	return total
}

// Overlaps reports whether u and other share a block.
func (u Usage) Overlaps(other Usage) bool {
	for dev, ranges := range u.blocks {
		theirs := other.blocks[dev]
		for _, r := range ranges {
			at := sort.Search(len(theirs), func(i int) bool { return theirs[i].End > r.Start })
			if at < len(theirs) && theirs[at].Start < r.End {
				return true
			}
		}
	}
	return false
}
