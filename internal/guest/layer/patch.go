package layer

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// A file past either limit is named in a patch, and left out of it.
const (
	MaxPatchedBytes = 1 << 20
	maxPatchedLines = 100_000
)

// The modes that git knows.
const (
	gitFile       = "100644"
	gitExecutable = "100755"
	gitSymlink    = "120000"
)

// gitDir matches a name up to a part that git takes for its own directory on some system, and refuses to patch.
var gitDir = regexp.MustCompile(`(?i)^(.*?[/\\])??(\.git|git~1)[. ]*([/\\:]|$)`)

// version is one side of a changed file. Its mode is empty if that side has nothing that git keeps.
type version struct {
	mode    string
	content []byte
}

// WritePatch writes changes as a patch that `git apply` accepts. Names are relative to dir, which holds them all.
// A comment names each file that a patch can't carry. Owners, times and directories are left out.
func WritePatch(ctx context.Context, w io.Writer, changes []Change, dir string, before, after Contents) error {
	var sources [2]func(string) ([]byte, error)
	for side, contents := range []Contents{before, after} {
		var paths []string
		for _, c := range changes {
			if entry := [2]Entry{c.Before, c.After}[side]; isFile(entry) && whyLeftOut(c, dir) == "" {
				paths = append(paths, c.Path)
			}
		}
		read, done, err := contents.ReadFiles(ctx, paths)
		if err != nil {
			return err
		}
		defer done()
		sources[side] = read
	}

	out, lastNote := bufio.NewWriterSize(w, 64<<10), ""
	for _, c := range changes {
		note := whyLeftOut(c, dir)
		if note == "" {
			from, fromErr := load(c.Before, sources[0])
			to, toErr := load(c.After, sources[1])
			if err := cmp.Or(fromErr, toErr); err != nil {
				return err
			}
			if what := writeFile(out, relative(c.Path, dir), from, to); what != "" {
				note = describe(what, c, dir)
			}
		}
		if note != "" && note != lastNote {
			fmt.Fprintf(out, "# Not in this patch: %s\n", note)
			lastNote = note
		}
		// The writer keeps its first error.
		if _, err := out.Write(nil); err != nil {
			return err
		}
	}
	return out.Flush()
}

func isFile(e Entry) bool { return e.Path != "" && e.Mode.IsRegular() }

func relative(name, dir string) string {
	return strings.TrimPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// whyLeftOut describes a change that a patch can't carry whatever its content, and returns "" for any other.
func whyLeftOut(c Change, dir string) string {
	const special = fs.ModeType &^ (fs.ModeDir | fs.ModeSymlink)
	switch own := gitDir.FindString(relative(c.Path, dir)); {
	case own != "":
		return "changes in " + quote(strings.TrimSuffix(own, "/"))
	case (c.Before.Mode|c.After.Mode)&special != 0:
		return describe("special", c, dir)
	case isFile(c.Before) && c.Before.Size > MaxPatchedBytes, isFile(c.After) && c.After.Size > MaxPatchedBytes:
		return describe("large", c, dir)
	}
	return ""
}

func describe(what string, c Change, dir string) string {
	return fmt.Sprintf("%s file %s, %s", what, quote(relative(c.Path, dir)), c.Kind)
}

func load(e Entry, read func(string) ([]byte, error)) (v version, err error) {
	switch {
	case e.Mode&fs.ModeSymlink != 0:
		return version{gitSymlink, []byte(e.LinkTarget)}, nil
	case !isFile(e):
		return v, nil
	case e.Mode&0o100 != 0:
		v.mode = gitExecutable
	default:
		v.mode = gitFile
	}
	v.content, err = read(e.Path)
	return v, err
}

// writeFile writes one file's part of a patch, or returns what kind of file it is that it can't.
func writeFile(out *bufio.Writer, name string, from, to version) (leftOut string) {
	same := bytes.Equal(from.content, to.content)
	for _, v := range []version{from, to} {
		switch {
		case same:
		case bytes.IndexByte(v.content, 0) >= 0:
			return "binary"
		case bytes.Count(v.content, []byte("\n")) > maxPatchedLines:
			return "large"
		}
	}
	if from.mode != "" && to.mode != "" && (from.mode == gitSymlink) != (to.mode == gitSymlink) {
		return cmp.Or(writeFile(out, name, from, version{}), writeFile(out, name, version{}, to))
	}
	if same && from.mode == to.mode {
		return ""
	}
	oldName, newName := quote("a/"+name), quote("b/"+name)
	fmt.Fprintf(out, "diff --git %s %s\n", oldName, newName)
	switch {
	case from.mode == "":
		oldName = "/dev/null"
		fmt.Fprintf(out, "new file mode %s\n", to.mode)
	case to.mode == "":
		newName = "/dev/null"
		fmt.Fprintf(out, "deleted file mode %s\n", from.mode)
	case from.mode != to.mode:
		fmt.Fprintf(out, "old mode %s\nnew mode %s\n", from.mode, to.mode)
	}
	// The library begins with a line of its own.
	_, hunks, _ := bytes.Cut(diff.Diff(oldName, from.content, newName, to.content), []byte("\n"))
	_, _ = out.Write(hunks)
	return ""
}

// quote writes a name as git does, so that it is one word of one line.
func quote(name string) string {
	var escaped strings.Builder
	for _, b := range []byte(name) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			fmt.Fprintf(&escaped, `\%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	if escaped.Len() == len(name) && !strings.Contains(name, " ") {
		return name
	}
	return `"` + escaped.String() + `"`
}
