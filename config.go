package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// This file has the settings, reads them from the file and the variables, and
// has the type that holds those variables.

const (
	programName = "shellproxy"
	autoShell   = "auto"
)

// shellChoices are the values of the shell setting: auto, and each row of shellTable.
var shellChoices = []string{autoShell, "cmd", "bash", "wsl", "pwsh", "sh"}

// settings are the choices that can come from the file, from variables, and
// from flags or tool arguments. They encode as the file spells them.
type settings struct {
	Shell         string     `json:"shell"`
	Timeout       seconds    `json:"timeout_seconds"` // 0 is no limit
	StripANSI     bool       `json:"strip_ansi"`
	OutputMode    outputMode `json:"output_mode"`
	OutputFile    string     `json:"output_file"`
	TruncateBytes int        `json:"truncate_bytes"` // 0 leaves the limit to the kind of output
	Wait          seconds    `json:"wait_seconds"`   // 0 waits without end
	Writable      []string   `json:"writable"`       // nil limits nothing; empty allows only temporary files
	MaskSecrets   bool       `json:"mask_secrets"`
}

// defaultSettings returns the settings that hold where no source gives another value.
func defaultSettings() settings {
	return settings{
		Shell:       autoShell,
		Timeout:     60,
		StripANSI:   true,
		OutputMode:  modeBuffered,
		MaskSecrets: true,
		Wait:        58, // most MCP clients give up at 60
	}
}

// An outputMode says how a command's output reaches the caller.
type outputMode string

const (
	modeBuffered outputMode = "buffered"
	modeStream   outputMode = "stream"
	modeFile     outputMode = "file"
	modeBrief    outputMode = "brief"
)

// seconds is a length of time as settings and arguments give it.
type seconds float64

// duration rounds up, so that a tiny limit does not become 0, which means none.
func (s seconds) duration() time.Duration {
	const century = 100 * 365 * 24 * 3600 // as good as for ever, and far from overflow
	return time.Duration(math.Ceil(min(float64(s), century) * float64(time.Second)))
}

// A setter parses text and stores the value. Variables, flags, the settings file and tool
// arguments all give their values as text, so they all accept the same forms.
type setter func(text string) error

// into returns a setter that parses text into a field.
func into[T any](field *T, parse func(string) (T, error)) setter {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

// from calls the setter. An error names the value, and source, which is where the value came from.
func (set setter) from(source, text string) error {
	if err := set(text); err != nil {
		return fmt.Errorf("%s: invalid value %.80q: %w", source, text, err)
	}
	return nil
}

// A setting is one field of settings, with its key in the file and its variable.
type setting struct {
	key, variable string
	set           setter
}

// table returns all the settings. Their setters change s.
func (s *settings) table() []setting {
	return []setting{
		{"shell", "SHELLPROXY_SHELL", into(&s.Shell, oneOf(shellChoices...))},
		{"timeout_seconds", "SHELLPROXY_TIMEOUT", into(&s.Timeout, parseSeconds)},
		{"strip_ansi", "SHELLPROXY_STRIP_ANSI", into(&s.StripANSI, parseBool)},
		{"output_mode", "SHELLPROXY_OUTPUT_MODE", into(&s.OutputMode, oneOf(modeBuffered, modeStream, modeFile, modeBrief))},
		{"output_file", "SHELLPROXY_OUTPUT_FILE", into(&s.OutputFile, parseText)},
		{"truncate_bytes", "SHELLPROXY_TRUNCATE_BYTES", into(&s.TruncateBytes, parseSize)},
		{"wait_seconds", "SHELLPROXY_WAIT", into(&s.Wait, parseSeconds)},
		{"writable", "SHELLPROXY_WRITABLE", into(&s.Writable, parseFolders)},
		{"mask_secrets", "SHELLPROXY_MASK_SECRETS", into(&s.MaskSecrets, parseBool)},
	}
}

// resolveWritable replaces each writable folder by its real path, so that neither
// a later cwd nor a changed link can make it mean another. A missing folder that is
// written with ~/ is left out, since recipes name caches that not everyone has.
func (c *config) resolveWritable(env environment) error {
	if c.Writable == nil {
		return nil
	}
	home, _ := filepath.EvalSymlinks(env.home())
	folders := []string{} // not nil, which would limit nothing
	for _, folder := range c.Writable {
		path := env.expandHome(folder)
		if dir, err := os.Getwd(); err == nil && !filepath.IsAbs(path) {
			path = dir + string(filepath.Separator) + path // not Join, which would cancel ".." against a link
		}
		real, err := filepath.EvalSymlinks(path)
		if strings.HasPrefix(folder, "~/") && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil && !isExistingFolder(real) {
			err = errors.New("it is not a folder")
		}
		if err != nil {
			return fmt.Errorf("%s: cannot use %q as a writable folder: %w; name one that exists",
				c.sources["writable"], folder, withoutPath(err))
		}
		if real == filepath.Dir(real) || strings.HasPrefix(home+"/", real+"/") {
			c.warnings = append(c.warnings, fmt.Sprintf("%s: %q is %s, which leaves the whole home folder writable; "+
				"name the project's folder, or give serve --cwd", c.sources["writable"], folder, real))
		}
		folders = append(folders, real)
	}
	c.Writable = folders
	return nil
}

// folded returns text in the form in which values compare: trimmed, in lower
// case.
func folded(text string) string {
	return strings.ToLower(strings.TrimSpace(text))
}

func parseText(text string) (string, error) {
	return text, nil
}

// oneOf returns a parser that accepts only the choices, in any letter case.
func oneOf[T ~string](choices ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		if !slices.Contains(choices, T(folded(text))) {
			return "", fmt.Errorf("give one of %v", choices)
		}
		return T(folded(text)), nil
	}
}

// parseBool reads true, false, t, f, 1 or 0, in any letter case.
func parseBool(text string) (bool, error) {
	on, err := strconv.ParseBool(folded(text))
	if err != nil {
		return false, errors.New("give true or false")
	}
	return on, nil
}

// parseSeconds reads a number of seconds, such as 0.5, or a Go duration, such as 2m.
func parseSeconds(text string) (seconds, error) {
	n, err := strconv.ParseFloat(folded(text), 64)
	if err != nil {
		var d time.Duration
		d, err = time.ParseDuration(folded(text))
		n = d.Seconds()
	}
	if err != nil || !isFiniteAmount(n) {
		return 0, errors.New("give seconds (30, 0.5) or a duration (2m), not below 0")
	}
	return seconds(n), nil
}

// parseSize reads a whole number of bytes, in any form that JSON allows: some clients write 4096.0.
func parseSize(text string) (int, error) {
	const maxSize = math.MaxInt / 4 // so that sums and small multiples cannot overflow
	n, err := strconv.ParseFloat(folded(text), 64)
	if err != nil || !isFiniteAmount(n) || n != math.Trunc(n) {
		return 0, errors.New("give a whole number of bytes, such as 4096")
	}
	return int(min(n, maxSize)), nil
}

// parseFolders reads a list in the form of PATH.
func parseFolders(text string) ([]string, error) {
	return slices.DeleteFunc(filepath.SplitList(text), func(folder string) bool { return folder == "" }), nil
}

// isFiniteAmount reports whether n is zero or more, and neither infinite nor NaN.
func isFiniteAmount(n float64) bool {
	return n >= 0 && !math.IsInf(n, 0)
}

// configVariable names a settings file to read in place of the one in the home directory.
const configVariable = "SHELLPROXY_CONFIG"

// A config is the settings from the file and the variables.
type config struct {
	settings
	file     string // where the file is looked for; empty if there is no home
	warnings []string
	// sources names, for each key that is not at its default, the file, variable or flag that set it.
	sources map[string]string
}

// secretsIn returns the secrets to mask in an environment, or nil.
func (s settings) secretsIn(env environment) *secrets {
	if !s.MaskSecrets {
		return nil
	}
	return findSecrets(env.list())
}

// maskOnlyIfAsked turns masking off unless the user has set it. It is for output that
// often goes to a file, where a marker would destroy the key.
func (c *config) maskOnlyIfAsked() {
	c.MaskSecrets = c.MaskSecrets && c.sources["mask_secrets"] != ""
}

// loadConfig returns the defaults, overridden by the file and then by the
// variables. A setting's variable that is empty or only blanks counts as unset.
// The file may be missing, unless configVariable names it.
func loadConfig(env environment) (config, error) {
	c := config{settings: defaultSettings(), sources: map[string]string{}}
	named := strings.TrimSpace(env.get(configVariable)) != ""
	if named {
		c.file = env.expandHome(env.get(configVariable))
	}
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
		return c, fmt.Errorf("%s: cannot read %q: %w; correct the variable or unset it",
			configVariable, c.file, withoutPath(err))
	case isVisible(c.file):
		return c, fmt.Errorf("cannot read the settings in %q: %w; mend the file, or name another in %s",
			c.file, withoutPath(err), configVariable)
	}
	for _, s := range c.table() {
		text := env.get(s.variable)
		if strings.TrimSpace(text) == "" {
			continue
		}
		if err := s.set.from(s.variable, text); err != nil {
			return c, err
		}
		c.sources[s.key] = s.variable
	}
	c.OutputFile = env.expandHome(c.OutputFile)
	return c, nil
}

// isVisible reports whether a file can be seen to exist. One in a folder that we
// may not enter counts as missing.
func isVisible(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// isExistingFolder reports whether path can be seen to be a folder, or a link to one.
func isExistingFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// readJSON applies the contents of a settings file to c. An empty file or a null
// value changes nothing, and an unknown key adds a warning. After an error, c may be
// partly changed.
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
	table := c.table()
	for _, spelled := range slices.Sorted(maps.Keys(values)) {
		// A misspelled writable would otherwise leave the limit off.
		key := strings.Replace(folded(spelled), "writeable", "writable", 1)
		i := slices.IndexFunc(table, func(s setting) bool { return s.key == key })
		isRepeated := c.sources[key] != "" || spelled != key && !isNull(values[key])
		switch {
		case i < 0, isRepeated:
			c.warnings = append(c.warnings, fmt.Sprintf(
				"%s: the repeated or unknown key %q is ignored; `shellproxy detect` lists the known ones", c.file, spelled))
		case !isNull(values[spelled]):
			if err := c.setFromJSON(table[i], values[spelled]); err != nil {
				return err
			}
			c.sources[key] = c.file
		}
	}
	return nil
}

// setFromJSON sets one setting to a value from the file.
func (c *config) setFromJSON(s setting, value json.RawMessage) error {
	text, err := scalarText(value)
	switch s.key {
	case "writable": // an array, so that a folder's name can hold any character
		if json.Unmarshal(value, &c.Writable) != nil || slices.Contains(c.Writable, "") {
			return errors.New(`writable: it must be a list of folders, such as [".", "~/.cache"]`)
		}
		return nil
	case "output_file": // a number here is a mistake, not a file's name
		text, err = stringText(value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.key, err)
	}
	return s.set.from(s.key, text)
}

// withoutPath returns the reason of a file error, for a message that names the file itself.
func withoutPath(err error) error {
	return cmp.Or(errors.Unwrap(err), err)
}

// An environment is a set of variables under the rules of one operating system.
// That system is a field, so that decisions for Windows can be tested on Linux.
// Its methods never change it; they return a copy.
type environment struct {
	goos string
	vars []string // NAME=value, or a bare NAME that removes it; a later entry wins
}

func (e environment) windows() bool {
	return e.goos == "windows"
}

// nameOf returns the name in NAME=value, in the form in which names compare.
func (e environment) nameOf(entry string) string {
	// Windows has names that begin with "=".
	if i := strings.IndexByte(entry[min(1, len(entry)):], '='); i >= 0 {
		entry = entry[:i+1]
	}
	if e.windows() {
		return strings.ToUpper(entry)
	}
	return entry
}

// lookup returns a variable's value, and whether it is set.
func (e environment) lookup(name string) (value string, ok bool) {
	for _, entry := range slices.Backward(e.vars) {
		if e.nameOf(entry) == e.nameOf(name) {
			_, value, ok = strings.Cut(entry, "=")
			break
		}
	}
	return value, ok
}

// get returns a variable's value, or "" if it is not set.
func (e environment) get(name string) string {
	value, _ := e.lookup(name)
	return value
}

// with returns a copy in which the entries apply.
func (e environment) with(entries ...string) environment {
	e.vars = slices.Concat(e.vars, entries)
	return e
}

// without returns a copy that lacks the names. One that ends in * is a prefix.
func (e environment) without(names ...string) environment {
	e.vars = slices.DeleteFunc(slices.Clone(e.vars), func(entry string) bool {
		have := e.nameOf(entry)
		return slices.ContainsFunc(names, func(name string) bool {
			prefix, open := strings.CutSuffix(name, "*")
			return have == name || open && strings.HasPrefix(have, prefix)
		})
	})
	return e
}

// withDefault sets a variable only if it is missing or empty.
func (e environment) withDefault(name, value string) environment {
	if e.get(name) != "" {
		return e
	}
	return e.with(name + "=" + value)
}

// list returns the variables for a new process, each once.
func (e environment) list() []string {
	seen := make(map[string]bool, len(e.vars))
	list := make([]string, 0, len(e.vars))
	for _, entry := range slices.Backward(e.vars) {
		name := e.nameOf(entry)
		if seen[name] {
			continue
		}
		seen[name] = true
		if strings.Contains(entry, "=") { // a bare name removes the variable
			list = append(list, entry)
		}
	}
	slices.Reverse(list)
	return list
}

// home returns the user's home directory, or "" if the variable for it is not set.
func (e environment) home() string {
	if e.windows() {
		return e.get("USERPROFILE")
	}
	return e.get("HOME")
}

// expandHome reads a leading ~ as the home directory, if there is one.
func (e environment) expandHome(path string) string {
	rest, ok := strings.CutPrefix(path, "~")
	startsAtHome := ok && (rest == "" || os.IsPathSeparator(rest[0])) // not ~user
	if startsAtHome && e.home() != "" {
		return e.home() + rest
	}
	return path
}
