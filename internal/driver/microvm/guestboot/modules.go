package guestboot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// LoadOrder returns the files to load, dependencies first, for the module or
// alias name. modules is a directory that depmod has indexed. A module built
// into the kernel needs no file.
func LoadOrder(modules fs.FS, name string) ([]string, error) {
	deps, err := fs.ReadFile(modules, "modules.dep")
	if err != nil {
		return nil, err
	}
	if files := dependencyChain(string(deps), name); files != nil {
		return files, nil
	}
	aliases, err := fs.ReadFile(modules, "modules.alias")
	if err != nil {
		return nil, err
	}
	var files []string
	for line := range strings.Lines(string(aliases)) {
		rule, isRule := strings.CutPrefix(strings.TrimSpace(line), "alias ")
		pattern, module, _ := strings.Cut(rule, " ")
		if matched, _ := path.Match(pattern, name); isRule && matched {
			files = append(files, dependencyChain(string(deps), module)...)
		}
	}
	if files != nil {
		return files, nil
	}
	builtin, err := fs.ReadFile(modules, "modules.builtin")
	if err != nil {
		return nil, err
	}
	for file := range strings.FieldsSeq(string(builtin)) {
		if isModule(file, name) {
			return nil, nil
		}
	}
	return nil, fmt.Errorf("the kernel has no module %s", name)
}

func dependencyChain(deps, name string) []string {
	for line := range strings.Lines(deps) {
		if file, needs, _ := strings.Cut(line, ":"); isModule(file, name) {
			chain := strings.Fields(needs)
			slices.Reverse(chain)
			return append(chain, file)
		}
	}
	return nil
}

// isModule reports whether file holds the module name. Hyphens equal underscores.
func isModule(file, name string) bool {
	base, _, _ := strings.Cut(path.Base(file), ".ko")
	return len(base) == len(name) && strings.ReplaceAll(base, "-", "_") == strings.ReplaceAll(name, "-", "_")
}

// modprobe loads a module as the kernel asks for one, "-q -- NAME", or as a
// person does, "NAME [PARAMETER=VALUE...]".
func modprobe(args []string) error {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		if args[0] != "-q" && args[0] != "--" {
			return fmt.Errorf("unknown option %s", args[0])
		}
		args = args[1:]
	}
	if len(args) == 0 {
		return errors.New("usage: modprobe NAME [PARAMETER=VALUE...]")
	}
	files, err := LoadOrder(os.DirFS(modulesDir), args[0])
	if err != nil {
		return err
	}
	// An alias may name several modules, of which some don't suit this machine.
	var failures []error
	for _, file := range files {
		parameters := ""
		if isModule(file, args[0]) {
			parameters = strings.Join(args[1:], " ")
		}
		failures = append(failures, insertModule(path.Join(modulesDir, file), parameters))
	}
	return errors.Join(failures...)
}

func insertModule(file, parameters string) error {
	name, compression, _ := strings.Cut(path.Base(file), ".ko")
	if state, _ := os.ReadFile("/sys/module/" + strings.ReplaceAll(name, "-", "_") + "/initstate"); string(state) == "live\n" {
		return nil
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	flags := 0
	if compression != "" {
		flags = unix.MODULE_INIT_COMPRESSED_FILE
	}
	if err := unix.FinitModule(int(f.Fd()), parameters, flags); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("load %s: %w", name, err)
	}
	return nil
}
