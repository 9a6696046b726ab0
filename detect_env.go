package main

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// An environment is a set of variables under the rules of one system. That
// system is a field so that every decision can be tested on any other.
type environment struct {
	goos string
	vars []string // NAME=value, in which a later one wins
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

func (e environment) lookup(name string) (value string, ok bool) {
	for _, entry := range slices.Backward(e.vars) {
		if len(entry) > len(name) && entry[len(name)] == '=' && e.nameOf(entry) == e.nameOf(name) {
			return entry[len(name)+1:], true
		}
	}
	return "", false
}

func (e environment) get(name string) string {
	value, _ := e.lookup(name)
	return value
}

// with returns a copy in which the NAME=value entries are set.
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
		if name := e.nameOf(entry); !seen[name] {
			seen[name], list = true, append(list, entry)
		}
	}
	slices.Reverse(list)
	return list
}

func (e environment) home() string {
	if e.windows() {
		return e.get("USERPROFILE")
	}
	return e.get("HOME")
}

// expandHome reads a leading ~ as the home directory, if there is one.
func (e environment) expandHome(path string) string {
	rest, ok := strings.CutPrefix(path, "~")
	if ok && e.home() != "" && (rest == "" || os.IsPathSeparator(rest[0])) {
		return e.home() + rest
	}
	return path
}

func (e environment) windowsFolder() string {
	return cmp.Or(e.get("SYSTEMROOT"), e.get("WINDIR"), `C:\Windows`)
}

func (e environment) system32(name string) string {
	return filepath.Join(e.windowsFolder(), "System32", name)
}

// withUsualPath makes up for the bare PATH that desktop MCP clients pass on Unix.
func (e environment) withUsualPath() environment {
	if e.windows() {
		return e
	}
	path := e.path()
	for _, dir := range []string{"/usr/local/bin", "/opt/homebrew/bin", "/usr/local/go/bin", "~/.local/bin", "~/go/bin", "~/.cargo/bin"} {
		dir = filepath.Clean(e.expandHome(dir))
		if info, err := os.Stat(dir); err == nil && info.IsDir() && filepath.IsAbs(dir) && !slices.Contains(path, dir) {
			path = append(path, dir)
		}
	}
	return e.with("PATH=" + strings.Join(path, string(filepath.ListSeparator)))
}

func (e environment) path() []string {
	if path := e.get("PATH"); path != "" || e.windows() {
		return filepath.SplitList(path)
	}
	return []string{"/usr/bin", "/bin"}
}

// unattended keeps programs from waiting for a person. CI, NO_COLOR and TERM
// are not here: they change what builds and test suites do.
var unattended = []string{
	"PAGER=cat", "GIT_PAGER=cat", "GH_PAGER=cat", "MANPAGER=cat", "EDITOR=false", "VISUAL=false",
	"GIT_TERMINAL_PROMPT=0", "GCM_INTERACTIVE=never", "GH_PROMPT_DISABLED=1",
	"DEBIAN_FRONTEND=noninteractive", "PYTHONUNBUFFERED=1",
}

// withGitConfig appends to git's list of settings in the environment. Unlike
// GIT_EDITOR, that beats the user's files and still yields to `git -c`.
func (e environment) withGitConfig(key, value string) environment {
	n, _ := strconv.Atoi(e.get("GIT_CONFIG_COUNT"))
	index := strconv.Itoa(n)
	return e.with("GIT_CONFIG_KEY_"+index+"="+key, "GIT_CONFIG_VALUE_"+index+"="+value, "GIT_CONFIG_COUNT="+strconv.Itoa(n+1))
}

func isGitConfigEntry(entry string) bool {
	rest, ok := strings.CutPrefix(entry, "GIT_CONFIG_")
	return ok && (strings.HasPrefix(rest, "KEY_") || strings.HasPrefix(rest, "VALUE_") || strings.HasPrefix(rest, "COUNT="))
}

// forCommand returns the environment of a command, in which the caller's
// entries win over all that we change.
func (e environment) forCommand(terminal bool, callers []string) environment {
	// Bash obeys the first five in spite of --norc.
	e = e.without("BASH_ENV", "SHELLOPTS", "BASHOPTS", "CDPATH", "BASH_FUNC_*", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR")
	// With these editors a merge keeps its message, and `git commit` or `git rebase -i` gives up.
	e = e.with(unattended...).withGitConfig("core.editor", "true").withGitConfig("sequence.editor", "false")
	if terminal {
		e = e.without("COLUMNS", "LINES").with("TERM=xterm-256color")
	}
	merged := e.with(callers...)
	switch {
	case e.windows():
		// Some MCP clients drop the last three, and PowerShell then finds no program.
		e = e.withDefault("PYTHONIOENCODING", "utf-8").withDefault("PATHEXT", ".COM;.EXE;.BAT;.CMD").
			withDefault("COMSPEC", e.system32("cmd.exe")).withDefault("WINDIR", e.windowsFolder())
	case merged.get("LC_ALL")+merged.get("LC_CTYPE")+merged.get("LANG") != "":
	case e.goos == "darwin":
		e = e.with("LC_CTYPE=en_US.UTF-8")
	default:
		e = e.with("LC_CTYPE=C.UTF-8")
	}
	return e.with(callers...)
}
