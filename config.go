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

// This file defines the settings, and loads them from the settings file and from environment
// variables. It also defines the environment type, which holds those variables.

const (
	programName = "shellproxy"
	autoShell   = "auto"
)

// shellChoices lists the values of the shell setting: auto, and the name of each shell in
// shellTable.
var shellChoices = []string{autoShell, "cmd", "bash", "wsl", "pwsh", "sh", "zsh"}

// noLimit is the value of truncate_bytes that sets no limit of the caller's own. The output
// format may still have one.
const noLimit = 0

// settings holds the options that can come from the settings file, from environment variables, and
// from flags or tool arguments. Its JSON encoding is the format of the settings file.
type settings struct {
	Shell         string     `json:"shell"`
	Timeout       seconds    `json:"timeout_seconds"` // 0 means no limit
	StripANSI     bool       `json:"strip_ansi"`
	OutputMode    outputMode `json:"output_mode"`
	OutputFile    string     `json:"output_file"`
	TruncateBytes int        `json:"truncate_bytes"` // may be noLimit
	Wait          seconds    `json:"wait_seconds"`   // 0 means wait forever
	Writable      []string   `json:"writable"`       // nil means no limit; empty allows only temporary files
	MaskSecrets   bool       `json:"mask_secrets"`
}

// defaultSettings returns the values that apply unless the user sets others.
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

func (s settings) isBrief() bool {
	return s.OutputMode == modeBrief
}

// An outputMode says how a command's output reaches the caller.
type outputMode string

const (
	modeBuffered outputMode = "buffered"
	modeStream   outputMode = "stream"
	modeFile     outputMode = "file"
	modeBrief    outputMode = "brief"
)

// seconds is a length of time, in the unit that settings and arguments use.
type seconds float64

// forever stands for no limit. It is a century, which is far from overflowing a time.Duration.
const forever seconds = 100 * 365 * 24 * 3600

// duration converts s to a time.Duration.
func (s seconds) duration() time.Duration {
	return time.Duration(math.Round(float64(min(s, forever)) * float64(time.Second)))
}

// limit is like duration, for a setting in which 0 means no limit.
func (s seconds) limit() time.Duration {
	return cmp.Or(s, forever).duration()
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

// from calls the setter with text. An error includes text and source, which names the variable,
// flag or key that text came from.
func (set setter) from(source, text string) error {
	if err := set(text); err != nil {
		return fmt.Errorf("%s: invalid value %.80q: %w", source, text, err)
	}
	return nil
}

// A setting describes one field of settings: its key in the settings file, its environment
// variable, and its setter.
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
		{"output_mode", "SHELLPROXY_OUTPUT_MODE",
			into(&s.OutputMode, oneOf(modeBuffered, modeStream, modeFile, modeBrief))},
		{"output_file", "SHELLPROXY_OUTPUT_FILE", into(&s.OutputFile, parseText)},
		{"truncate_bytes", "SHELLPROXY_TRUNCATE_BYTES", into(&s.TruncateBytes, parseSize)},
		{"wait_seconds", "SHELLPROXY_WAIT", into(&s.Wait, parseSeconds)},
		{"writable", "SHELLPROXY_WRITABLE", into(&s.Writable, parseFolders)},
		{"mask_secrets", "SHELLPROXY_MASK_SECRETS", into(&s.MaskSecrets, parseBool)},
	}
}

// resolveWritable replaces each writable folder with its real path, so that neither a later cwd nor
// a changed symbolic link can make it refer to a different folder. A missing folder is an error,
// unless it starts with ~/. Then it is skipped, because example settings list cache folders that
// not every user has.
func (c *config) resolveWritable(env environment) error {
	if c.Writable == nil {
		return nil
	}
	home, _ := filepath.EvalSymlinks(env.home())
	folders := []string{} // not nil, which would mean no limit
	for _, folder := range c.Writable {
		path := env.expandHome(folder)
		if dir, err := os.Getwd(); err == nil && !filepath.IsAbs(path) {
			// filepath.Join would remove "link/.." without following the link.
			path = dir + string(filepath.Separator) + path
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
		containsHome := real == filepath.Dir(real) || strings.HasPrefix(home+"/", real+"/")
		if containsHome {
			c.warnings = append(c.warnings, fmt.Sprintf("%s: %q is %s, which leaves the whole home folder writable; "+
				"name the project's folder, or give serve --cwd", c.sources["writable"], folder, real))
		}
		folders = append(folders, real)
	}
	c.Writable = folders
	return nil
}

// normalize prepares text for comparison: it trims white space and converts to lower case.
func normalize(text string) string {
	return strings.ToLower(strings.TrimSpace(text))
}

// parseText accepts any text, unchanged.
func parseText(text string) (string, error) {
	return text, nil
}

// oneOf returns a parser that accepts only the choices, in any letter case.
func oneOf[T ~string](choices ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		if !slices.Contains(choices, T(normalize(text))) {
			return "", fmt.Errorf("give one of %v", choices)
		}
		return T(normalize(text)), nil
	}
}

// parseBool reads true, false, t, f, 1 or 0, in any letter case.
func parseBool(text string) (bool, error) {
	on, err := strconv.ParseBool(normalize(text))
	if err != nil {
		return false, errors.New("give true or false")
	}
	return on, nil
}

// parseSeconds reads a number of seconds, such as 0.5, or a Go duration, such as 2m.
func parseSeconds(text string) (seconds, error) {
	n, err := strconv.ParseFloat(normalize(text), 64)
	if err != nil {
		var d time.Duration
		d, err = time.ParseDuration(normalize(text))
		n = d.Seconds()
	}
	if err != nil || !isFiniteNonNegative(n) {
		return 0, errors.New("give seconds (30, 0.5) or a duration (2m), not below 0")
	}
	return seconds(n), nil
}

// parseSize reads a whole number of bytes, in any form that JSON allows: some clients write 4096.0.
func parseSize(text string) (int, error) {
	const maxSize = math.MaxInt / 4 // so that sums and small multiples cannot overflow
	n, err := strconv.ParseFloat(normalize(text), 64)
	if err != nil || !isFiniteNonNegative(n) || n != math.Trunc(n) {
		return 0, errors.New("give a whole number of bytes, such as 4096")
	}
	return int(min(n, maxSize)), nil
}

// parseFolders reads a list of folders that are separated as in PATH. It drops empty entries.
func parseFolders(text string) ([]string, error) {
	return slices.DeleteFunc(filepath.SplitList(text), func(folder string) bool { return folder == "" }), nil
}

// isFiniteNonNegative reports whether n is zero or more, and neither infinite nor NaN.
func isFiniteNonNegative(n float64) bool {
	return n >= 0 && !math.IsInf(n, 0)
}

// configVariable names a settings file to read in place of the one in the home directory.
const configVariable = "SHELLPROXY_CONFIG"

// A config holds the settings that were loaded, and records where they came from.
type config struct {
	settings
	file     string // the path of the settings file, which may not exist; empty if there is no home directory
	warnings []string
	// sources maps the key of each setting that the user has set to the file, variable or flag that
	// set it. It also has the name of each other flag that was given, such as "brief".
	sources map[string]string
}

// secretsIn returns the secrets in env that must be masked. It returns nil if masking is off.
func (s settings) secretsIn(env environment) *secrets {
	if !s.MaskSecrets {
		return nil
	}
	return env.secrets()
}

// maskOnlyIfAsked turns masking off unless the user has turned it on explicitly. It is for output
// that is often redirected to a file, where replacing a secret with a marker would destroy the
// secret.
func (c *config) maskOnlyIfAsked() {
	c.MaskSecrets = c.MaskSecrets && c.sources["mask_secrets"] != ""
}

// loadConfig returns the defaults, overridden by the settings file and then by environment
// variables. A variable that is empty or only white space counts as unset. A missing file is not an
// error, unless configVariable names it.
func loadConfig(env environment) (config, error) {
	c := config{settings: defaultSettings(), sources: map[string]string{}}
	isExplicit := strings.TrimSpace(env.get(configVariable)) != ""
	if isExplicit {
		c.file = env.expandHome(env.get(configVariable))
	} else if home := env.home(); home != "" {
		c.file = filepath.Join(home, ".shellproxy.json")
	}
	data, err := os.ReadFile(c.file)
	switch {
	case err == nil:
		if err := c.readJSON(data); err != nil {
			return c, fmt.Errorf("%s: %w", c.file, err)
		}
	case isExplicit:
		return c, fmt.Errorf("%s: cannot read %q: %w; correct the variable or unset it",
			configVariable, c.file, withoutPath(err))
	case fileExists(c.file):
		return c, fmt.Errorf("cannot read the settings in %q: %w; fix the file, or name another in %s",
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

// fileExists reports whether path is known to exist. A file in a folder that this process may not
// enter counts as missing.
func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// isExistingFolder reports whether path is known to be a folder, or a symbolic link to a folder.
func isExistingFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// readJSON applies the contents of a settings file to c. An empty file or a null
// value changes nothing, and an unknown key adds a warning. After an error, c may be
// partly changed.
func (c *config) readJSON(data []byte) error {
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	if !utf8.Valid(data) { // encoding/json would silently replace the invalid bytes, and so damage a path
		return errors.New("the file is not UTF-8; save it in that encoding")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	var values map[string]json.RawMessage
	err := json.Unmarshal(data, &values)
	var syntax *json.SyntaxError
	if errors.As(err, &syntax) {
		line := 1 + countNewlines(data[:max(syntax.Offset-1, 0)])
		return fmt.Errorf("line %d: %w; the file must be plain JSON in UTF-8", line, err)
	}
	if values == nil {
		return errors.New(`line 1: the settings must be a JSON object, such as {"shell": "bash"}`)
	}
	table := c.table()
	for _, rawKey := range slices.Sorted(maps.Keys(values)) {
		// Accept "writeable" too. Ignoring it as an unknown key would leave writes unlimited.
		key := strings.Replace(normalize(rawKey), "writeable", "writable", 1)
		i := slices.IndexFunc(table, func(s setting) bool { return s.key == key })
		// If a key appears in several spellings, the exact spelling wins, or else the first in sorted order.
		isRepeated := c.sources[key] != "" || rawKey != key && !isNull(values[key])
		switch {
		case i < 0, isRepeated:
			c.warnings = append(c.warnings, fmt.Sprintf(
				"%s: the repeated or unknown key %q is ignored; `shellproxy detect` lists the known ones",
				c.file, rawKey))
		case !isNull(values[rawKey]):
			if err := c.setFromJSON(table[i], values[rawKey]); err != nil {
				return err
			}
			c.sources[key] = c.file
		}
	}
	return nil
}

// setFromJSON sets one setting to a value from the file.
func (c *config) setFromJSON(s setting, value json.RawMessage) error {
	if s.key == "writable" { // an array, so that a folder's name can contain any character
		if json.Unmarshal(value, &c.Writable) != nil || slices.Contains(c.Writable, "") {
			return errors.New(`writable: it must be a list of folders, such as [".", "~/.cache"]`)
		}
		return nil
	}
	if s.key == "output_file" && value[0] != '"' { // a number here is a mistake, not a file's name
		return errors.New("output_file: it must be a string")
	}
	return s.set.from(s.key, anyText(value))
}

// withoutPath returns the cause of a file error without the operation and the path. It is for
// messages that already name the file.
func withoutPath(err error) error {
	return cmp.Or(errors.Unwrap(err), err)
}

// An environment is a set of environment variables that follows the rules of one operating system.
// The system is a field, so that the behaviour on Windows can be tested on Linux. Methods never
// modify an environment; they return a modified copy.
type environment struct {
	goos string
	vars map[string]string // NAME=value entries, by nameOf
}

// newEnvironment returns an environment that has the given NAME=value entries.
func newEnvironment(goos string, entries []string) environment {
	return environment{goos, map[string]string{}}.with(entries...)
}

func (e environment) windows() bool {
	return e.goos == "windows"
}

// nameOf returns the NAME of a NAME=value entry, normalized for comparison: on Windows it is in
// upper case.
func (e environment) nameOf(entry string) string {
	// Skip the first byte, because Windows has names that begin with "=".
	if i := strings.IndexByte(entry[min(1, len(entry)):], '='); i >= 0 {
		entry = entry[:i+1]
	}
	if e.windows() {
		return strings.ToUpper(entry)
	}
	return entry
}

// get returns a variable's value, or "" if it is not set.
func (e environment) get(name string) string {
	_, value, _ := strings.Cut(e.vars[e.nameOf(name)], "=")
	return value
}

// with returns a copy of e with the entries applied in order. NAME=value sets a variable, and a
// bare NAME removes it.
func (e environment) with(entries ...string) environment {
	e.vars = maps.Clone(e.vars)
	for _, entry := range entries {
		if strings.Contains(entry, "=") {
			e.vars[e.nameOf(entry)] = entry
		} else {
			delete(e.vars, e.nameOf(entry))
		}
	}
	return e
}

// withDefault returns a copy of e in which the variable is set to value, unless it already has a
// value that is not empty.
func (e environment) withDefault(name, value string) environment {
	if e.get(name) != "" {
		return e
	}
	return e.with(name + "=" + value)
}

// list returns the NAME=value entries for a new process. They are sorted by name, as Windows requires.
func (e environment) list() (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(e.vars)) {
		entries = append(entries, e.vars[name])
	}
	return entries
}

// home returns the user's home directory, or "" if the variable for it is not set.
func (e environment) home() string {
	if e.windows() {
		return e.get("USERPROFILE")
	}
	return e.get("HOME")
}

// expandHome replaces a leading ~ in path with the home directory, if the home directory is known.
func (e environment) expandHome(path string) string {
	rest, ok := strings.CutPrefix(path, "~")
	startsAtHome := ok && (rest == "" || os.IsPathSeparator(rest[0])) // not ~user
	if startsAtHome && e.home() != "" {
		return e.home() + rest
	}
	return path
}
