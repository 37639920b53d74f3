package units

import (
	"strings"
	"testing"
	"time"
)

func TestSizes(t *testing.T) {
	for text, want := range map[string]Size{
		"512M": 512 * MiB, "2GiB": 2 * GiB, "1.5g": 1536 * MiB, " 64 kb\r": 64 * KiB, "1Gi": GiB,
		".5T": 512 * GiB, "100B": 100, "0": 0,
	} {
		got, err := ParseSize(text)
		if err != nil || got != want {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
		if again, err := ParseSize(want.String()); err != nil || again != want {
			t.Errorf("%d prints as %s, which reads as %d, %v", want, want, again, err)
		}
	}
	for text, want := range map[string]string{
		"512": "needs a unit", "": "not a size", "-1G": "not a size", "1e3M": "not a size", "1,5G": "not a size",
		"2 gigs": "not a size", "9999999T": "too large", strings.Repeat("9", 400) + "k": "too large",
	} {
		if _, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseSize(%q) = %v; want %q", text, err, want)
		}
	}
	if got := (MiB + 1).MiB(); got != 2 {
		t.Errorf("a mebibyte and a byte round to %d MiB", got)
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "7d": 7 * Day, "1h30m": 90 * time.Minute, "1H 30min": 90 * time.Minute,
		"1.5d": 36 * time.Hour, "30": 30 * time.Second, "250ms": 250 * time.Millisecond, "2 weeks": 14 * Day, "0": 0,
	} {
		got, err := ParseDuration(text)
		if err != nil || got != want {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
		if again, err := ParseDuration(Duration(want).String()); err != nil || again != want {
			t.Errorf("%v prints as %s, which reads as %v, %v", want, Duration(want), again, err)
		}
	}
	for text, want := range map[string]string{
		"": "not a duration", "-5s": "not a duration", "1h30": "not a duration", "1 2": "not a duration",
		"3 moons": "not a duration", "99999999d": "too long", "15000w15000w": "too long",
	} {
		if _, err := ParseDuration(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseDuration(%q) = %v; want %q", text, err, want)
		}
	}
}
