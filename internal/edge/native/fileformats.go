package native

import (
	"fmt"
	"io/fs"
	"math"
	"regexp"
	"strconv"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

var rangePattern = regexp.MustCompile(`(?i)^bytes=(\d*)-(\d*)$`)

// parseRange reads a Range header. An empty one is the whole file.
func parseRange(header string) (agent.Range, error) {
	if header == "" {
		return agent.Range{}, nil
	}
	if match := rangePattern.FindStringSubmatch(header); match != nil {
		// An empty number reads as zero, and one too large as the largest.
		first, _ := strconv.ParseInt(match[1], 10, 64)
		last, _ := strconv.ParseInt(match[2], 10, 64)
		switch {
		case match[1] == "" && last > 0:
			return agent.Range{Offset: -last}, nil
		case match[1] == "":
		case match[2] == "", last == math.MaxInt64:
			return agent.Range{Offset: first}, nil
		case last >= first:
			return agent.Range{Offset: first, Length: last - first + 1}, nil
		}
	}
	return agent.Range{}, sandbox.Errorf(sandbox.CodeInvalid, "%.80q is not one range of bytes", header).
		WithHint("Write it like bytes=0-1023, bytes=1024- or bytes=-1024.")
}

func entityTag(info agent.FileInfo) string {
	return fmt.Sprintf(`"%x-%x"`, info.ModTime.UnixNano(), info.Size)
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
