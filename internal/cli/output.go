package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/brig-sandbox/brig/internal/lib/units"
)

// JSON reports whether cmd was given --json.
func JSON(cmd *cobra.Command) bool {
	flag := cmd.Flag("json")
	return flag != nil && flag.Value.String() == "true"
}

// Print prints value as one line of JSON under --json. Otherwise it calls
// human, whose writer lines up the cells of each [Row].
func Print(cmd *cobra.Command, value any, human func(w io.Writer)) error {
	if JSON(cmd) {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	human(table)
	return table.Flush()
}

// Row writes one line of a table. An empty cell is a dash, and control
// characters are escaped, so that no text from a sandbox drives the terminal.
func Row(w io.Writer, cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
		if texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(w, strings.Join(texts, "\t"))
}

func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// ago tells roughly how far t is from now: "5m ago", "in 2h", or "" for the zero time.
func ago(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	gap, unit := time.Since(t), time.Second
	for _, larger := range []time.Duration{time.Minute, time.Hour, units.Day} {
		if gap.Abs() >= larger {
			unit = larger
		}
	}
	rough := units.Duration(max(gap.Abs().Round(unit), time.Second)).String()
	if gap < 0 {
		return "in " + rough
	}
	return rough + " ago"
}

func formatTime(t time.Time) string { return t.Local().Format(time.DateTime) }
