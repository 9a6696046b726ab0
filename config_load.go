package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

const configVariable = "SHELLPROXY_CONFIG"

// A config is the settings from the file and the variables.
type config struct {
	settings
	file     string // where the file is looked for; empty if there is no home
	warnings []string
}

func loadConfig(env environment) (config, error) {
	c := config{settings: defaultSettings(), file: env.expandHome(env.get(configVariable))}
	named := c.file != ""
	if home := env.home(); !named && home != "" {
		c.file = filepath.Join(home, ".shellproxy.json")
	}
	data, err := os.ReadFile(c.file)
	switch {
	case err == nil:
		if err := c.readJSON(data); err != nil {
			return c, fmt.Errorf("%s: %w", c.file, err)
		}
	case named:
		return c, fmt.Errorf("%s: cannot read %q: %w; correct the variable or unset it", configVariable, c.file, withoutPath(err))
	case isVisible(c.file):
		return c, fmt.Errorf("cannot read the settings in %q: %w; mend the file, or name another in %s", c.file, withoutPath(err), configVariable)
	}
	for _, s := range settingTable {
		if text := env.get(s.variable); strings.TrimSpace(text) != "" {
			if err := s.set(&c.settings, text); err != nil {
				return c, fmt.Errorf("%s: %w", s.variable, err)
			}
		}
	}
	c.OutputFile = env.expandHome(c.OutputFile)
	return c, nil
}

// isVisible is false of a missing file, and of any in a folder that we may not enter.
func isVisible(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

const byteOrderMark = "\ufeff"

func (c *config) readJSON(data []byte) error {
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	if !utf8.Valid(data) { // or encoding/json would quietly damage a path
		return errors.New("the file is not UTF-8; save it in that encoding")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	var values map[string]json.RawMessage
	err := json.Unmarshal(data, &values)
	if syntax := new(json.SyntaxError); errors.As(err, &syntax) {
		line := 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte{'\n'})
		return fmt.Errorf("line %d: %w; the file must be plain JSON in UTF-8", line, err)
	}
	if values == nil {
		return errors.New(`line 1: the settings must be a JSON object, such as {"shell": "bash"}`)
	}
	for _, s := range settingTable {
		value := values[s.key]
		delete(values, s.key)
		if isNull(value) {
			continue
		}
		text, err := scalarText(value)
		if s.key == "output_file" { // the one setting that any text would satisfy
			text, err = stringText(value)
		}
		if err = cmp.Or(err, s.set(&c.settings, text)); err != nil {
			return fmt.Errorf("%s: %w", s.key, err)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		c.warnings = append(c.warnings, fmt.Sprintf("%s: the unknown key %q is ignored; `shellproxy detect` lists the known ones", c.file, key))
	}
	return nil
}

// isNull reports whether a JSON value is absent or null.
func isNull(value json.RawMessage) bool {
	return len(value) == 0 || string(value) == "null"
}

// scalarText returns the text of a JSON string, number or boolean.
func scalarText(value json.RawMessage) (string, error) {
	switch value[0] {
	case '"':
		return stringText(value)
	case '{', '[':
		return "", errors.New("it must be a single value, not a list or an object")
	}
	return string(value), nil
}

func stringText(value json.RawMessage) (text string, err error) {
	if json.Unmarshal(value, &text) != nil {
		return "", errors.New("it must be a string")
	}
	return text, nil
}

// withoutPath returns the reason of a file error, for a message that names the file itself.
func withoutPath(err error) error {
	return cmp.Or(errors.Unwrap(err), err)
}
