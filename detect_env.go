package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// This file computes the environment in which a command runs: its PATH, its locale, and the
// variables that keep programs from waiting for a person.

// windowsFolder returns the folder in which Windows is installed.
func (e environment) windowsFolder() string {
	return cmp.Or(e.get("SYSTEMROOT"), e.get("WINDIR"), `C:\Windows`)
}

// system32 returns the path of a file in Windows' System32 folder.
func (e environment) system32(name string) string {
	return filepath.Join(e.windowsFolder(), "System32", name)
}

// pathWarnings returns a warning if PATH contains a variable, such as $HOME, that the MCP client
// did not expand.
func (e environment) pathWarnings() []string {
	for _, dir := range e.path() {
		if !e.windows() && strings.Contains(dir, "$") && !isExistingFolder(dir) {
			return []string{fmt.Sprintf("PATH holds %q, which the client did not expand, so tools may be missing; "+
				"write the folders out, or start the server through a shell or a version manager", dir)}
		}
	}
	return nil
}

// usualFolders lists where developer tools are usually installed on Unix. It is a single string
// because wslWrapper includes it as a list of shell words.
const usualFolders = "/usr/local/bin /opt/homebrew/bin /usr/bin /bin /usr/local/go/bin " +
	"~/.local/bin ~/go/bin ~/.cargo/bin"

// withUsualPath returns a copy of e in which PATH also has each of usualFolders that exists.
// Desktop MCP clients on Unix pass only a minimal PATH.
func (e environment) withUsualPath() environment {
	if e.windows() {
		return e
	}
	path := e.path()
	for dir := range strings.FieldsSeq(usualFolders) {
		dir = filepath.Clean(e.expandHome(dir))
		if isExistingFolder(dir) && filepath.IsAbs(dir) && !slices.Contains(path, dir) {
			path = append(path, dir)
		}
	}
	return e.with("PATH=" + strings.Join(path, string(filepath.ListSeparator)))
}

// withProgramExtensions returns a copy of e in which PATHEXT includes the standard extensions of
// Windows programs. If PATHEXT is missing, PowerShell sets it to just .CPL, and its child processes
// inherit that value.
func (e environment) withProgramExtensions() environment {
	extensions := strings.FieldsFunc(e.get("PATHEXT"), func(r rune) bool { return r == ';' })
	for _, extension := range []string{".COM", ".EXE", ".BAT", ".CMD"} {
		if !slices.ContainsFunc(extensions, func(other string) bool { return strings.EqualFold(other, extension) }) {
			extensions = append(extensions, extension)
		}
	}
	return e.with("PATHEXT=" + strings.Join(extensions, ";"))
}

// path returns the folders in PATH. On Unix, if PATH is empty or unset, it returns the default
// system folders.
func (e environment) path() []string {
	if path := e.get("PATH"); path != "" || e.windows() {
		return filepath.SplitList(path)
	}
	return []string{"/usr/bin", "/bin"}
}

// unattended lists the variables that keep programs from waiting for a person. CI, NO_COLOR and
// TERM are left out on purpose, because they change what builds and test suites do.
var unattended = []string{
	"PAGER=cat", "GIT_PAGER=cat", "GH_PAGER=cat", "MANPAGER=cat", "EDITOR=false", "VISUAL=false",
	"GIT_TERMINAL_PROMPT=0", "GCM_INTERACTIVE=never", "GH_PROMPT_DISABLED=1",
	"DEBIAN_FRONTEND=noninteractive", "PYTHONUNBUFFERED=1",
}

// These shell functions are installed as git's editors, so that an editor that was only inherited
// from the environment or configured in git never opens.
//
// gitEditor runs the editor that the command itself sets in VISUAL or EDITOR; shellproxy sets both
// to "false". If the command sets no editor, gitEditor accepts a commit message unchanged and fails
// for any other file. Accepting a hunk or a rebase plan unedited would do something that the caller
// did not intend.
//
// gitSequenceEditor runs the ordinary editor, as git does by default.
const (
	gitEditor = `f() { for e in "$VISUAL" "$EDITOR"; do ` +
		`[ "${e:-false}" = false ] || { eval "$e \"\$@\""; return; }; done; ` +
		`v=GIT_EDITOR; case $1 in *-todo) v=GIT_SEQUENCE_EDITOR; esac; ` +
		`echo "shellproxy: no editor ran, so ${1##*/} is unchanged; to edit it, set $v to a command" >&2; ` +
		`[ "${1%MSG}" != "$1" ]; }`
	gitSequenceEditor = `g() { eval "$(git var GIT_EDITOR) \"\$@\""; }`
	// editorVariable is the environment variable that holds the text of both functions. The text is
	// kept out of git's settings because git quotes its editor command in error messages.
	editorVariable = "SHELLPROXY_EDITOR"
)

// withGitConfig returns a copy of e with one more git setting after the GIT_CONFIG_COUNT existing
// settings. It adds nothing if callerEnv already sets the same key. The setting overrides the
// user's git configuration files, and `git -c` overrides the setting.
func (e environment) withGitConfig(key, value string, callerEnv []string) environment {
	for _, entry := range callerEnv {
		if strings.HasPrefix(entry, "GIT_CONFIG_KEY_") && strings.HasSuffix(normalize(entry), "="+key) {
			return e
		}
	}
	n, _ := strconv.Atoi(e.get("GIT_CONFIG_COUNT"))
	n = max(n, 0)
	return e.with(
		fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", n, key),
		fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", n, value),
		fmt.Sprintf("GIT_CONFIG_COUNT=%d", n+1),
	)
}

// isGitConfigEntry reports whether NAME=value is one of the variables that withGitConfig sets.
func isGitConfigEntry(entry string) bool {
	return strings.HasPrefix(entry, "GIT_CONFIG_KEY_") ||
		strings.HasPrefix(entry, "GIT_CONFIG_VALUE_") ||
		strings.HasPrefix(entry, "GIT_CONFIG_COUNT=")
}

// forCommand returns the environment in which a command runs. The caller's entries in call.env
// override every change that shellproxy makes.
func (e environment) forCommand(call invocation) environment {
	// bash obeys these variables even with --norc.
	e = e.without("BASH_ENV", "SHELLOPTS", "BASHOPTS", "CDPATH", "BASH_FUNC_*")
	// These variables apply only to the program that started shellproxy.
	e = e.without("GPG_TTY", "ELECTRON_RUN_AS_NODE")
	e = e.without("GIT_EDITOR", "GIT_SEQUENCE_EDITOR").with(unattended...)
	e = e.with(editorVariable + "=" + gitEditor + "; " + gitSequenceEditor)
	if call.terminal {
		e = e.without("COLUMNS", "LINES").with("TERM=xterm-256color")
	}
	merged := e.with(call.env...)
	hasLocale := merged.get("LC_ALL")+merged.get("LC_CTYPE")+merged.get("LANG") != ""
	switch {
	case e.windows():
		if call.terminal { // programs start their pager on a console, and Windows has no cat
			e = e.with(`PAGER=findstr "^"`, `MANPAGER=findstr "^"`)
		}
		e = e.withDefault("PYTHONIOENCODING", "utf-8")
		e = e.with("WSL_UTF8=1") // otherwise wsl.exe writes UTF-16
		// Some MCP clients drop the following variables. Without ProgramData, for example,
		// Windows' ssh exits with code 255 and prints nothing.
		e = e.withProgramExtensions()
		e = e.withDefault("COMSPEC", e.system32("cmd.exe"))
		e = e.withDefault("WINDIR", e.windowsFolder())
		drive, _, _ := strings.Cut(e.windowsFolder(), `\`)
		e = e.withDefault("ProgramData", drive+`\ProgramData`)
		e = e.withDefault("ProgramFiles(x86)", drive+`\Program Files (x86)`)
		e = e.withDefault("ProgramW6432", cmp.Or(e.get("PROGRAMFILES"), drive+`\Program Files`))
	case hasLocale: // keep the user's locale
	case e.goos == "darwin":
		e = e.with("LC_CTYPE=en_US.UTF-8")
	default:
		e = e.with("LC_CTYPE=C.UTF-8")
	}
	e = e.with(call.env...)
	e = e.withGitConfig("core.editor", `eval "$`+editorVariable+`"; f`, call.env)
	return e.withGitConfig("sequence.editor", `eval "$`+editorVariable+`"; g`, call.env)
}
