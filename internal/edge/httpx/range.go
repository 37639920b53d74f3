package httpx

import (
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strconv"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

var rangePattern = regexp.MustCompile(`(?i)^bytes=(\d*)-(\d*)$`)

// ParseRange reads a Range header of one byte range. An empty header is the
// whole file. So is the range that it returns with an error.
func ParseRange(header string) (agent.Range, error) {
	if header == "" {
		return agent.Range{}, nil
	}
	if match := rangePattern.FindStringSubmatch(header); match != nil {
		hasFirst, hasLast := match[1] != "", match[2] != ""
		// An empty number reads as zero, and one too large as the largest.
		first, _ := strconv.ParseInt(match[1], 10, 64)
		last, _ := strconv.ParseInt(match[2], 10, 64)
		switch {
		case !hasFirst && last > 0:
			return agent.Range{Offset: -last}, nil
		case hasFirst && (!hasLast || last == math.MaxInt64):
			return agent.Range{Offset: first}, nil
		case hasFirst && last >= first:
			return agent.Range{Offset: first, Length: last - first + 1}, nil
		}
	}
	return agent.Range{}, sandbox.Errorf(sandbox.CodeInvalid, "%.80q is not one range of bytes", header).
		WithHint("Write it like bytes=0-1023, bytes=1024- or bytes=-1024.")
}

// SetContentRange says which bytes of a file of the given size answer a range.
// With a length of zero none do, and the caller must answer 416.
func SetContentRange(h http.Header, offset, length, size int64) {
	if length == 0 {
		h.Set("Content-Range", fmt.Sprintf("bytes */%d", size))
		return
	}
	h.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, offset+length-1, size))
}
