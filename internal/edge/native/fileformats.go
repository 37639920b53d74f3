package native

import (
	"fmt"
	"io/fs"
	"strconv"
	"time"
)

func entityTag(modified time.Time, size int64) string {
	return fmt.Sprintf(`"%x-%x"`, modified.UnixNano(), size)
}

// specialBits are the permissions that Go and Unix number differently.
var specialBits = map[uint64]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky}

// parseMode reads permissions in octal, which the route has validated. Empty is zero.
func parseMode(octal string) fs.FileMode {
	bits, _ := strconv.ParseUint(octal, 8, 12)
	mode := fs.FileMode(bits).Perm()
	for bit, special := range specialBits {
		if bits&bit != 0 {
			mode |= special
		}
	}
	return mode
}

func formatMode(mode fs.FileMode) string {
	bits := uint64(mode.Perm())
	for bit, special := range specialBits {
		if mode&special != 0 {
			bits |= bit
		}
	}
	return fmt.Sprintf("%04o", bits)
}
