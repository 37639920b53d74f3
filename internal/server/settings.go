package server

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/brig-sandbox/brig/internal/lib/textfile"
)

const maxConfigFile = 1 << 20

// Load completes c, which flags are bound to. A flag that was not given is read
// from its BRIG_ variable, and failing that from the configuration file.
func (c *Config) Load(flags *pflag.FlagSet) (err error) {
	c.origins = map[string]string{}
	all := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	new(Config).Bind(all)
	all.VisitAll(func(setting *pflag.Flag) {
		variable := "BRIG_" + strings.ToUpper(strings.ReplaceAll(setting.Name, "-", "_"))
		if value := strings.TrimSpace(os.Getenv(variable)); value != "" {
			err = errors.Join(err, c.set(flags, setting.Name, variable, value))
		}
	})
	if err == nil && c.File != "" {
		err = c.readFile(flags, all)
	}
	if err != nil {
		return err
	}
	c.Debian.Route, err = c.Network.route()
	c.Store.Route = c.Debian.Route
	return err
}

// set gives a setting its values, unless it has some, or this command has no use for it.
func (c *Config) set(flags *pflag.FlagSet, name, origin string, values ...string) error {
	flag := flags.Lookup(name)
	if flag == nil || flag.Changed {
		return nil
	}
	c.origins[name] = origin
	for _, value := range values {
		if flag.Value.Type() == "bool" {
			switch strings.ToLower(value) {
			case "yes", "on":
				value = "true"
			case "no", "off":
				value = "false"
			}
		}
		if err := flag.Value.Set(value); err != nil {
			return fmt.Errorf("%s: %s: %w", origin, name, err)
		}
	}
	flag.Changed = true
	return nil
}

// readFile reads YAML whose keys are the names of the flags in all.
func (c *Config) readFile(flags, all *pflag.FlagSet) error {
	f, err := os.Open(c.File)
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxConfigFile+1))
	if err != nil {
		return err
	}
	if len(data) > maxConfigFile {
		return fmt.Errorf("%s is larger than a configuration file can be, 1 MiB", c.File)
	}
	var document, extra yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(textfile.Decode(data)))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	at := func(node *yaml.Node) string { return fmt.Sprintf("%s:%d", c.File, node.Line) }
	if err := decoder.Decode(&extra); !errors.Is(err, io.EOF) && (err != nil || extra.Content[0].Tag != "!!null") {
		return fmt.Errorf("%s has more than one YAML document", c.File)
	}
	settings := document.Content[0]
	if settings.Kind != yaml.MappingNode && settings.Tag != "!!null" {
		return fmt.Errorf("%s: write each setting as `name: value`", at(settings))
	}

	seen := map[string]int{}
	for i := 0; i < len(settings.Content); i += 2 {
		key := settings.Content[i]
		name := strings.ToLower(strings.ReplaceAll(key.Value, "_", "-"))
		setting := all.Lookup(name)
		switch {
		case setting == nil || name == "config":
			err = errors.Join(err, fmt.Errorf("%s: %q is not a setting: `brig serve --help` lists them", at(key), key.Value))
		case seen[name] > 0:
			err = errors.Join(err, fmt.Errorf("%s: %s is set on line %d already", at(key), name, seen[name]))
		default:
			seen[name] = key.Line
			if values, ok := valuesOf(settings.Content[i+1], setting); !ok {
				err = errors.Join(err, fmt.Errorf("%s: %s takes a plain value", at(key), name))
			} else if len(values) > 0 {
				err = errors.Join(err, c.set(flags, name, at(key), values...))
			}
		}
	}
	return err
}

// valuesOf returns what a YAML value gives a flag. Only a flag that can be repeated takes a list.
func valuesOf(node *yaml.Node, setting *pflag.Flag) (values []string, ok bool) {
	items := []*yaml.Node{node}
	if _, isSlice := setting.Value.(pflag.SliceValue); (isSlice || setting.Value.Type() == "func") && node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for _, item := range items {
		if item.Kind != yaml.ScalarNode {
			return nil, false
		}
		if item.Tag != "!!null" {
			values = append(values, strings.TrimSpace(item.Value))
		}
	}
	return values, true
}

// invalid reports what is wrong with a setting, and where it was set.
func (c *Config) invalid(name, problem string) error {
	if origin := c.origins[name]; origin != "" {
		return fmt.Errorf("%s: %s %s", origin, name, problem)
	}
	return fmt.Errorf("--%s %s", name, problem)
}
