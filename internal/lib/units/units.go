// Package units reads and prints sizes and durations as people type them.
package units

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes. A *Size is a pflag.Value and an encoding.TextUnmarshaler.
type Size int64

// The units of a Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

const number = `(\d+(?:\.\d*)?|\.\d+)`

var (
	sizePattern  = regexp.MustCompile(`^` + number + `\s*(?:(b)|([kmgt])i?b?)?$`)
	sizeUnits    = map[string]Size{"": 1, "k": KiB, "m": MiB, "g": GiB, "t": TiB}
	durationTerm = regexp.MustCompile(`^` + number + `\s*([a-zµ]*)\s*`)
)

// ParseSize reads a size such as 512M, 2GiB or 1.5g. Every unit is a power of
// 1024, however it is spelled. Only zero may leave the unit out.
func ParseSize(text string) (Size, error) {
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size: write it like 512M, 2GiB or 1.5g", text)
	}
	count, err := strconv.ParseFloat(match[1], 64)
	bytes := math.Ceil(count * float64(sizeUnits[match[3]]))
	if err != nil || bytes >= math.MaxInt64 {
		return 0, fmt.Errorf("the size %q is too large", text)
	}
	if count != 0 && match[2] == "" && match[3] == "" {
		return 0, fmt.Errorf("the size %q needs a unit, as in %sM or %sG", text, match[1], match[1])
	}
	return Size(bytes), nil
}

// MiB returns s in mebibytes, rounded up.
func (s Size) MiB() int {
	whole := int(s / MiB)
	if s%MiB > 0 {
		whole++
	}
	return whole
}

// String prints s in its largest unit, to two decimals at most.
func (s Size) String() string {
	names := []string{"TiB", "GiB", "MiB", "KiB"}
	for i, unit := range []Size{TiB, GiB, MiB, KiB} {
		if s >= unit {
			count := math.Round(float64(s)/float64(unit)*100) / 100
			return strconv.FormatFloat(count, 'f', -1, 64) + names[i]
		}
	}
	if s == 0 {
		return "0"
	}
	return strconv.FormatInt(int64(s), 10) + "B"
}

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	parsed, err := ParseSize(text)
	if err == nil {
		*s = parsed
	}
	return err
}

// Type implements pflag.Value.
func (*Size) Type() string { return "size" }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error { return s.Set(string(text)) }

// Duration is a time.Duration. A *Duration is a pflag.Value and an
// encoding.TextUnmarshaler; (*Duration)(&d) makes one of a time.Duration.
type Duration time.Duration

// Day is 24 hours.
const Day = 24 * time.Hour

func durationUnit(name string) time.Duration {
	switch name {
	case "ns":
		return time.Nanosecond
	case "us", "µs":
		return time.Microsecond
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return Day
	case "w", "week", "weeks":
		return 7 * Day
	default:
		return 0
	}
}

// ParseDuration reads a duration such as 90s, 1h30m or 7d. A number alone is seconds.
func ParseDuration(text string) (time.Duration, error) {
	var total time.Duration
	rest := strings.ToLower(strings.TrimSpace(text))
	for first := true; first || rest != ""; first = false {
		var unit time.Duration
		term := durationTerm.FindStringSubmatch(rest)
		if term != nil {
			unit, rest = durationUnit(term[2]), rest[len(term[0]):]
			if first && term[2] == "" && rest == "" {
				unit = time.Second
			}
		}
		if unit == 0 {
			return 0, fmt.Errorf("%q is not a duration: write it like 90s, 1h30m or 7d", text)
		}
		count, err := strconv.ParseFloat(term[1], 64)
		nanoseconds := math.Round(count * float64(unit))
		if err != nil || float64(total)+nanoseconds >= math.MaxInt64 {
			return 0, fmt.Errorf("the duration %q is too long", text)
		}
		total += time.Duration(nanoseconds)
	}
	return total, nil
}

// String prints d without its zero terms: 7d, 1h30m, 250ms.
func (d Duration) String() string {
	rest := time.Duration(d)
	if rest == 0 {
		return "0"
	}
	var text string
	names := []string{"d", "h", "m"}
	for i, unit := range []time.Duration{Day, time.Hour, time.Minute} {
		if rest >= unit {
			text += strconv.FormatInt(int64(rest/unit), 10) + names[i]
			rest %= unit
		}
	}
	if rest != 0 {
		text += rest.String()
	}
	return text
}

// Set implements pflag.Value.
func (d *Duration) Set(text string) error {
	parsed, err := ParseDuration(text)
	if err == nil {
		*d = Duration(parsed)
	}
	return err
}

// Type implements pflag.Value.
func (*Duration) Type() string { return "duration" }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }
