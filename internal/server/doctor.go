package server

import (
	"slices"

	"github.com/brig-sandbox/brig/internal/driver"
	"github.com/brig-sandbox/brig/internal/driver/microvm"
	"github.com/brig-sandbox/brig/internal/driver/runtimes"
)

// Diagnosis is what `brig doctor` finds. Its JSON is a promise.
type Diagnosis struct {
	// OK is set if a server with these settings can run sandboxes.
	OK      bool           `json:"ok"`
	Runtime string         `json:"runtime"`
	Reason  string         `json:"reason"`
	Checks  []driver.Check `json:"checks"`
	Others  []OtherRuntime `json:"others"`
}

// OtherRuntime says whether a runtime that was not chosen could run.
type OtherRuntime struct {
	Runtime string `json:"runtime"`
	OK      bool   `json:"ok"`
	Detail  string `json:"detail,omitempty"`
	// Lacks are the required checks that fail.
	Lacks []driver.Check `json:"lacks"`
}

// Diagnose examines the host for a server with the given settings. It leaves nothing changed.
func Diagnose(config *Config) (Diagnosis, error) {
	options := config.RuntimeOptions()
	chosen, reason, err := runtimes.Choose(config.Runtime, options)
	if err != nil {
		return Diagnosis{}, err
	}
	report := Diagnosis{Runtime: chosen, Reason: reason}
	for _, name := range runtimes.Names {
		checks := runtimes.Checks(name, config.DriverConfig(name), options)
		if name == chosen {
			report.Checks = append(checks, config.checkDataDir(), config.checkCloning(), config.checkBase())
			continue
		}
		other := OtherRuntime{Runtime: name, Lacks: lacks(checks)}
		other.OK = len(other.Lacks) == 0
		if other.OK {
			other.Detail = "it can run"
			if name == runtimes.QEMU && !microvm.HardwareVirtualization() {
				other.Detail += ", with an emulated CPU that is no security boundary"
			}
		}
		report.Others = append(report.Others, other)
	}
	for i := range report.Checks {
		if report.Checks[i].OK {
			report.Checks[i].Fix = ""
		}
	}
	report.OK = len(lacks(report.Checks)) == 0
	return report, nil
}

func lacks(checks []driver.Check) []driver.Check {
	return slices.DeleteFunc(slices.Clone(checks), func(c driver.Check) bool { return c.OK || !c.Required })
}
