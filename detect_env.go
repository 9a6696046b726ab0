package main

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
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

// toolFolders lists where developer tools are usually installed on Unix, in the order in which a
// terminal has them. It is a single string because wslWrapper includes it as a list of shell words.
const toolFolders = "~/.volta/bin ~/.local/bin ~/.cargo/bin ~/go/bin /opt/homebrew/bin /usr/local/bin /usr/local/go/bin"

// systemFolders are the folders of the bare PATH that desktop clients pass.
var systemFolders = []string{"/usr/bin", "/bin", "/usr/sbin", "/sbin"}

// versionManagers lists the home folders of version managers. Each is named after its program.
var versionManagers = []string{"~/.local/share/mise", "~/.asdf", "~/.pyenv", "~/.rbenv"}

// withUsualPath returns a copy of e in which PATH also has each of toolFolders that exists. If PATH
// is bare, they go first, after version managers' shims, as in a terminal. Otherwise someone chose
// its order, and they go last.
func (e environment) withUsualPath() environment {
	if e.windows() {
		return e
	}
	path := e.path()
	tools := strings.Fields(toolFolders)
	var folders []string
	if slices.ContainsFunc(path, func(dir string) bool { return !slices.Contains(systemFolders, dir) }) {
		folders = slices.Concat(path, e.newFolders(append(tools, "/usr/bin", "/bin")))
	} else {
		folders = slices.Concat(e.newFolders(append(e.shims(tools), tools...)), path)
	}
	return e.with("PATH=" + strings.Join(folders, string(filepath.ListSeparator)))
}

// shims returns the shims folder of each version manager whose program is installed. The shims of
// a manager that was removed would only fail.
func (e environment) shims(tools []string) (folders []string) {
	for _, home := range versionManagers {
		hasProgram := func(dir string) bool {
			return fileExists(filepath.Join(e.expandHome(dir), strings.TrimPrefix(filepath.Base(home), ".")))
		}
		if slices.ContainsFunc(slices.Concat(tools, systemFolders, []string{home + "/bin"}), hasProgram) {
			folders = append(folders, home+"/shims")
		}
	}
	return folders
}

// newFolders returns the candidates that exist and are not in PATH, with ~ expanded.
func (e environment) newFolders(candidates []string) (folders []string) {
	for _, dir := range candidates {
		dir = filepath.Clean(e.expandHome(dir))
		if isExistingFolder(dir) && filepath.IsAbs(dir) && !slices.Contains(e.path(), dir) {
			folders = append(folders, dir)
		}
	}
	return folders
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

// notInherited lists the variables that are removed from a command's environment.
var notInherited = []string{
	"BASH_ENV", "SHELLOPTS", "BASHOPTS", "CDPATH", // bash obeys these even with --norc
	"GPG_TTY", "ELECTRON_RUN_AS_NODE", // these apply only to the program that started shellproxy
	"GIT_EDITOR", "GIT_SEQUENCE_EDITOR", // these would override gitEditor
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

// gitParameters is the variable in which git -c passes settings on. Unlike GIT_CONFIG_COUNT, it also
// works before git 2.31. Its settings override git's files, and a later setting overrides an earlier.
const gitParameters = "GIT_CONFIG_PARAMETERS"

// gitSettings returns our settings in the form of gitParameters. It leaves out a key that
// callerEnv sets through GIT_CONFIG_KEY_n, since git would prefer ours.
func gitSettings(callerEnv []string) (quoted []string) {
	for _, setting := range []string{
		`core.editor=eval "$` + editorVariable + `"; f`,
		`sequence.editor=eval "$` + editorVariable + `"; g`,
		"core.quotepath=false", // otherwise a name such as 目录 is shown in octal
	} {
		key, _, _ := strings.Cut(setting, "=")
		if !slices.ContainsFunc(callerEnv, func(entry string) bool {
			return strings.HasPrefix(entry, "GIT_CONFIG_KEY_") && strings.HasSuffix(normalize(entry), "="+key)
		}) {
			quoted = append(quoted, "'"+setting+"'")
		}
	}
	return quoted
}

// locale returns the name of the locale that decides the charset, or "".
func (e environment) locale() string {
	return cmp.Or(e.get("LC_ALL"), e.get("LC_CTYPE"), e.get("LANG"))
}

// legacyCharset returns the charset that a Unix locale names, such as GBK for zh_CN.GBK. It returns
// "" if the locale names UTF-8, or no charset.
func (e environment) legacyCharset() string {
	_, charset, _ := strings.Cut(e.locale(), ".")
	charset, _, _ = strings.Cut(charset, "@")
	if e.windows() || strings.EqualFold(strings.ReplaceAll(charset, "-", ""), "utf8") {
		return ""
	}
	return charset
}

// hasUTF8Locale reports whether Linux has the locale C.UTF-8, given glibc's folder of locales.
// CentOS 7 lacks it, and perl then warns at every start. musl has it built in, and no such folder.
func hasUTF8Locale(folder string) bool {
	return fileExists(folder+"/C.utf8") || fileExists(folder+"/C.UTF-8") || !fileExists(folder)
}

// forCommand returns the environment in which a command runs. The caller's entries in call.env
// override every change that shellproxy makes.
func (e environment) forCommand(call invocation) environment {
	e = e.with(notInherited...).with(unattended...)
	// bash takes exported functions even with --norc. By now e is a copy, so it can be changed in place.
	maps.DeleteFunc(e.vars, func(name, _ string) bool { return strings.HasPrefix(name, "BASH_FUNC_") })
	e = e.with(editorVariable + "=" + gitEditor + "; " + gitSequenceEditor)
	if call.terminal {
		e = e.with("TERM=xterm-256color", "COLUMNS", "LINES") // the bare names are removed
	}
	merged := e.with(call.env...)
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
	case merged.legacyCharset() != "": // translated messages would be in that charset
		e = e.with("LANGUAGE=en")
	case merged.locale() != "": // keep the user's locale
	case e.goos == "darwin":
		e = e.with("LC_CTYPE=en_US.UTF-8")
	case hasUTF8Locale("/usr/lib/locale"):
		e = e.with("LC_CTYPE=C.UTF-8")
	}
	inherited := e.get(gitParameters)
	e = e.with(gitParameters + "=").with(call.env...)
	if e.vars[gitParameters] == "" { // it has no entry, not even an empty one, so the caller has removed it
		return e
	}
	parameters := slices.Concat([]string{inherited}, gitSettings(call.env), []string{e.get(gitParameters)})
	return e.with(gitParameters + "=" + strings.TrimSpace(strings.Join(parameters, " ")))
}
