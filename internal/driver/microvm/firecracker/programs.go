package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
)

// oldest is the first version whose snapshots hold IA32_XSS. Without it, guests fault after a restore on a host with CET.
var oldest = []int{1, 16, 1}

// ErrNotFound means that no Firecracker was named, is in PATH or has been downloaded.
var ErrNotFound = errors.New("Firecracker is not installed") //nolint:staticcheck // It is a name.

// Programs are a Firecracker and the jailer of the same version.
type Programs struct {
	Firecracker, Jailer string
	Version             string
}

// Find returns the programs at given, which is Firecracker or its directory.
// With none given it looks in PATH, and then for a download in assets.
func Find(given, assets string) (Programs, error) {
	if given != "" {
		return inspect(given)
	}
	err := ErrNotFound
	if path, notInPath := exec.LookPath(Name); notInPath == nil {
		programs, unfit := inspect(path)
		if unfit == nil {
			return programs, nil
		}
		err = fmt.Errorf("%w, but for one that is unfit: %w", err, unfit)
	}
	if _, absent := os.Stat(downloadDir(assets)); absent != nil {
		return Programs{}, err
	}
	return inspect(downloadDir(assets))
}

func inspect(path string) (Programs, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return Programs{}, err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, Name)
	}
	// A release names them firecracker-VERSION-ARCH and jailer-VERSION-ARCH.
	suffix, named := strings.CutPrefix(filepath.Base(path), Name)
	if !named {
		suffix = ""
	}
	p := Programs{Firecracker: path, Jailer: filepath.Join(filepath.Dir(path), jailerName+suffix)}
	var numbers []int
	if p.Version, numbers, err = version(p.Firecracker, "Firecracker"); err != nil {
		return Programs{}, err
	}
	if slices.Compare(numbers, oldest) < 0 {
		return Programs{}, fmt.Errorf("%s is version %s, and brig needs %d.%d.%d or later", path, p.Version, oldest[0], oldest[1], oldest[2])
	}
	jailerVersion, _, err := version(p.Jailer, "Jailer")
	if err != nil {
		return Programs{}, fmt.Errorf("the jailer must be beside Firecracker: %w", err)
	}
	if jailerVersion != p.Version {
		return Programs{}, fmt.Errorf("%s is version %s, but its jailer is %s", path, p.Version, jailerVersion)
	}
	return p, nil
}

var versionLine = regexp.MustCompile(`^(\w+) v((\d+)\.(\d+)\.(\d+)\S*)`)

func version(path, title string) (text string, numbers []int, err error) {
	output, err := hostcmd.Command(context.Background(), path, "--version").Output()
	if err != nil {
		return "", nil, fmt.Errorf("run %s: %w", path, err)
	}
	match := versionLine.FindStringSubmatch(string(output))
	if match == nil || match[1] != title {
		return "", nil, fmt.Errorf("%s is not %s: its version is %.80q", path, title, output)
	}
	for _, digits := range match[3:] {
		number, _ := strconv.Atoi(digits)
		numbers = append(numbers, number)
	}
	return match[2], numbers, nil
}
