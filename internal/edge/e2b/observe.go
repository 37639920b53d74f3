package e2b

import (
	"encoding/json"
	"math"
	"net/http"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const maxLogLines = 1000

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

func (e *edge) getMetrics(w http.ResponseWriter, r *request) error {
	start, err := intParameter(r, "start", 0, 0, math.MaxInt64)
	if err != nil {
		return err
	}
	end, err := intParameter(r, "end", math.MaxInt64, 0, math.MaxInt64)
	if err != nil {
		return err
	}
	sb, err := e.find(r)
	if err != nil {
		return err
	}
	readings, err := e.service.Metrics(r.Context(), r.caller, sb.ID)
	if err != nil {
		return err
	}
	metrics := []metric{}
	for _, m := range readings {
		if at := m.At.Unix(); start <= at && at <= end {
			metrics = append(metrics, metric{
				Timestamp: time.Unix(at, 0).UTC(), TimestampUnix: at, CPUCount: sb.Resources.CPUs, CPUUsedPct: m.CPUPercent,
				MemUsed: m.MemoryUsed, MemTotal: m.MemoryTotal, MemCache: m.MemoryCache, DiskUsed: m.DiskUsed, DiskTotal: m.DiskTotal,
			})
		}
	}
	return writeJSON(w, http.StatusOK, metrics)
}

type eventEntry struct {
	Timestamp time.Time         `json:"timestamp"`
	Level     string            `json:"level"`
	Message   string            `json:"message"`
	Fields    map[string]string `json:"fields"`
}

// eventLine is an entry in the older form, which the CLI reads: Line is JSON itself.
type eventLine struct {
	Timestamp time.Time `json:"timestamp"`
	Line      string    `json:"line"`
}

func entryOfEvent(event sandbox.Event) eventEntry {
	entry := eventEntry{Timestamp: event.At.UTC(), Level: "info", Message: "Sandbox " + string(event.Type), Fields: map[string]string{}}
	if event.Cause.PlatformFault() || event.Cause == sandbox.CauseOutOfMemory || event.Type == sandbox.EventSnapshotFailed {
		entry.Level = "error"
	}
	if event.Cause != "" {
		entry.Fields["cause"] = string(event.Cause)
	}
	if event.Detail != "" {
		entry.Fields["detail"] = event.Detail
	}
	return entry
}

func lineOfEvent(event sandbox.Event) eventLine {
	entry := entryOfEvent(event)
	entry.Fields["level"], entry.Fields["logger"], entry.Fields["message"] = entry.Level, "lifecycle", entry.Message
	line, _ := json.Marshal(entry.Fields) // A map of strings always encodes.
	return eventLine{Timestamp: entry.Timestamp, Line: string(line)}
}

// getLogs gives a sandbox's events as its log.
func (e *edge) getLogs(w http.ResponseWriter, r *request) error {
	start, err := intParameter(r, "start", 0, 0, math.MaxInt64)
	if err != nil {
		return err
	}
	limit, err := intParameter(r, "limit", maxLogLines, 0, maxLogLines)
	if err != nil {
		return err
	}
	var events []sandbox.Event
	for after := int64(0); int64(len(events)) < limit; {
		page, err := e.service.Events(r.Context(), r.caller, r.PathValue("id"), after, maxLogLines)
		if err != nil {
			return err
		}
		for _, event := range page {
			after = event.Seq
			if event.At.UnixMilli() >= start && int64(len(events)) < limit {
				events = append(events, event)
			}
		}
		if len(page) < maxLogLines {
			break
		}
	}
	return writeJSON(w, http.StatusOK, map[string]any{"logs": convertAll(events, lineOfEvent), "logEntries": convertAll(events, entryOfEvent)})
}
