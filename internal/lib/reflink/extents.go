package reflink

import (
	"errors"
	"math"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/fiemap.h.
const (
	ioctlFiemap  = 0xC020660B
	fiemapSync   = 0x1
	extentLast   = 0x1
	extentMerged = 0x1000
	extentShared = 0x2000
)

// extent is struct fiemap_extent.
type extent struct {
	offset, physical, length int64
	_                        [2]uint64
	flags                    uint32
	_                        [3]uint32
}

// placed reports whether the extent's bytes lie as they are at its physical address:
// they are not compressed, inline, or still to be written.
func (e extent) placed() bool { return e.flags&^(extentLast|extentMerged|extentShared) == 0 }

// mapExtents returns the extents of f, in order. It fails unless f is on a
// file system that clones, and gives each block one address.
func mapExtents(f *os.File, flags uint32) (extents []extent, err error) {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &fs); err != nil || fs.Type != unix.XFS_SUPER_MAGIC && fs.Type != unix.BTRFS_SUPER_MAGIC {
		return nil, errors.Join(err, errors.ErrUnsupported)
	}
	var request struct {
		start, length           int64
		flags, mapped, count, _ uint32
		extents                 [512]extent
	}
	for {
		request.length, request.flags, request.count = math.MaxInt64-request.start, flags, uint32(len(request.extents))
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), ioctlFiemap, uintptr(unsafe.Pointer(&request))); errno != 0 {
			return nil, errno
		}
		if request.mapped == 0 {
			return extents, nil
		}
		extents = append(extents, request.extents[:request.mapped]...)
		last := extents[len(extents)-1]
		if last.flags&extentLast != 0 {
			return extents, nil
		}
		request.start = last.offset + last.length
	}
}

// Shared returns the ranges, in order, in which two files have the very same
// blocks, and so the same content. It reads neither. Neither may be written meanwhile.
func Shared(a, b *os.File) (same []Range) {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	if errA != nil || errB != nil || device(infoA) != device(infoB) {
		return nil
	}
	// A file that can't be mapped has no extents, and shares nothing.
	left, _ := mapExtents(a, fiemapSync)
	right, _ := mapExtents(b, fiemapSync)
	for len(left) > 0 && len(right) > 0 {
		l, r := left[0], right[0]
		both := Range{max(l.offset, r.offset), min(l.offset+l.length, r.offset+r.length, infoA.Size(), infoB.Size())}
		if both.Start < both.End && l.placed() && r.placed() && l.physical-l.offset == r.physical-r.offset {
			same = Append(same, both)
		}
		if l.offset+l.length < r.offset+r.length {
			left = left[1:]
		} else {
			right = right[1:]
		}
	}
	return same
}

func device(info os.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Dev }

// Append adds r, which starts no earlier than any of ranges, and joins it to the last if they touch.
func Append(ranges []Range, r Range) []Range {
	if last := len(ranges) - 1; last >= 0 && r.Start <= ranges[last].End {
		ranges[last].End = max(ranges[last].End, r.End)
		return ranges
	}
	return append(ranges, r)
}
