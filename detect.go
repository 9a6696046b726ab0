package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// This file chooses a shell, and computes the program, arguments, environment and directory with
// which a command starts. It starts no process itself. The code for cmd, PowerShell and WSL is in
// detect_shells.go.

// A shellKind describes one of the supported shells, whether or not it is installed.
type shellKind struct {
	name    string
	find    func(m machine, name string) (path string, err error)
	prepare func(*launch, invocation) error // fills in how the command is passed to the shell
}

// shellTable has every supported shell, in the order in which messages list them.
var shellTable = []shellKind{
	{"cmd", findCmd, prepareCmd},
	{"bash", findPOSIX, preparePOSIX},
	{"wsl", findWSL, prepareWSL},
	{"pwsh", findPowerShell, preparePowerShell},
	{"sh", findPOSIX, preparePOSIX},
}

// A machine holds everything that the choice of a shell depends on, except the file system.
type machine struct {
	environment
	distribution func() (distribution, error) // returns WSL's default distribution
}

// A shell is a supported shell that is installed.
type shell struct {
	shellKind
	path   string
	reason string // why the setting "auto" chose this shell; empty if it was asked for by name
}

// posix reports whether the shell uses the syntax of sh.
func (s shell) posix() bool {
	return s.name == "bash" || s.name == "sh" || s.name == "wsl"
}

// reportedName returns the name of the shell for results and messages. Windows PowerShell is
// reported as "powershell", because its syntax is older than the syntax of pwsh.
func (s shell) reportedName() string {
	if isWindowsPowerShell(s.path) {
		return "powershell"
	}
	return s.name
}

// find returns the shell with the given name, which must be in shellTable. If the shell is not
// installed, the error says why.
func (m machine) find(name string) (shell, error) {
	i := slices.IndexFunc(shellTable, func(kind shellKind) bool { return kind.name == name })
	kind := shellTable[i]
	path, err := kind.find(m, name)
	return shell{shellKind: kind, path: path}, err
}

// choose returns the shell to use for name, which must be in shellChoices. It starts no program, so
// it cannot hang.
func (m machine) choose(name string) (shell, error) {
	if name != autoShell {
		s, err := m.find(name)
		if err != nil {
			return s, fmt.Errorf("the shell %s is missing (%w); %s", name, err, m.describeInstalled())
		}
		return s, nil
	}
	first := "bash"
	second := "sh"
	if m.windows() {
		first = "wsl"
		second = "cmd"
	}
	s, firstErr := m.find(first)
	if firstErr == nil {
		s.reason = first + " is the first choice, and is installed"
		return s, nil
	}
	s, err := m.find(second)
	if err != nil {
		return s, fmt.Errorf("there is neither %s (%w) nor %s (%w); %s",
			first, firstErr, second, err, m.describeInstalled())
	}
	s.reason = fmt.Sprintf("%s is missing (%v)", first, firstErr)
	return s, nil
}

// installed returns the shells that the machine has, in the order of shellTable.
func (m machine) installed() (shells []shell) {
	for _, kind := range shellTable {
		if s, err := m.find(kind.name); err == nil {
			shells = append(shells, s)
		}
	}
	return shells
}

// describeInstalled returns the advice that ends an error about a missing shell.
func (m machine) describeInstalled() string {
	var names []string
	for _, s := range m.installed() {
		names = append(names, s.name)
	}
	if names == nil {
		return "no shell was found, so check PATH"
	}
	return "use one of those present: " + strings.Join(names, ", ")
}

// onPath returns the path that the program would have in each folder of PATH, whether or not it
// exists there. Relative folders are skipped, so that a checked-out repository cannot supply the
// shell.
func (m machine) onPath(name string) (paths []string) {
	if m.windows() {
		name += ".exe"
	}
	for _, dir := range m.path() {
		if filepath.IsAbs(dir) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// firstProgram returns the first of paths that is absolute and names an executable file. If there
// is none, it returns an error with the text notFound.
func (m machine) firstProgram(paths []string, notFound string) (string, error) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || info.IsDir() {
			continue
		}
		executable := m.windows() || info.Mode()&0o111 != 0
		if executable && filepath.IsAbs(path) {
			return path, nil
		}
	}
	return "", errors.New(notFound)
}

// findPOSIX finds bash or sh. On Windows it looks only in the folder of Git for
// Windows, because the bash.exe on PATH there is usually WSL's launcher.
func findPOSIX(m machine, name string) (string, error) {
	if !m.windows() {
		return m.firstProgram(m.onPath(name), "it is not on PATH")
	}
	var roots, paths []string
	for _, git := range m.onPath("git") { // git.exe is in cmd, bin or mingw64\bin under Git's folder
		if _, err := os.Stat(git); err == nil {
			roots = append(roots, filepath.Join(git, "..", ".."), filepath.Join(git, "..", "..", ".."))
		}
	}
	roots = append(roots, filepath.Join(m.get("PROGRAMFILES"), "Git"))
	roots = append(roots, filepath.Join(m.get("LOCALAPPDATA"), "Programs", "Git"))
	for _, root := range roots {
		paths = append(paths, filepath.Join(root, "bin", name+".exe"))
	}
	return m.firstProgram(paths, "Git for Windows is not installed")
}

// An invocation is the part of a request that decides how its shell is started.
type invocation struct {
	command  string
	dir      string   // empty means shellproxy's working directory
	env      []string // NAME=value, or a bare NAME to remove it
	terminal bool     // the command runs on a pseudo-terminal
	joined   bool     // stdout and stderr share one pipe, so that lines keep their order

	// The runner fills in the rest.
	hasInput bool
	oem      oemPage // set only on Windows
	tag      string  // the unique name of an environment variable that identifies the command's processes
	// writeScript writes text to a private file that exists until the command ends.
	writeScript func(suffix, text string) (path string, err error)
}

// A launch describes how to start a shell for an invocation.
type launch struct {
	shellName   string
	path        string
	args        []string // including the program's name
	commandLine string   // on Windows, if not empty, used verbatim instead of args
	env         environment
	dir         string
	wsl         *wslReports // nil unless the command runs in WSL, under wslWrapper
	notes       []string    // notes to add to the result
}

// launch validates call, and returns how to start the shell for it. env is shellproxy's own
// environment, from which the command's environment is derived. launch may create a file with
// call.writeScript.
func (s shell) launch(env environment, call invocation) (launch, error) {
	if strings.TrimSpace(call.command) == "" {
		return launch{}, errors.New("the command is empty; give one, such as \"git status\"")
	}
	if strings.Contains(call.command+strings.Join(call.env, ""), "\x00") {
		return launch{}, errors.New("a command or a variable cannot hold a NUL character; pass such data on stdin")
	}
	l := launch{shellName: s.name, path: s.path}
	dirIsInWSL := s.name == "wsl" && isLinuxPath(call.dir) // only wslWrapper can check such a directory
	if call.dir != "" && !dirIsInWSL {
		dir, err := existingDir(env.expandHome(call.dir))
		if err != nil {
			return l, err
		}
		l.dir = dir
		if !env.windows() {
			env = env.with("PWD=" + l.dir) // otherwise pwd would print the path with its links resolved
		}
	}
	l.env = env.forCommand(call).with(call.tag + "=1")
	return l, s.prepare(&l, call)
}

// existingDir returns dir as an absolute path, or an error if it is not a directory.
func existingDir(dir string) (string, error) {
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		err = errors.New("it is a file")
	}
	if err != nil {
		return "", fmt.Errorf("cannot work in %q: %w; cwd must be a directory that exists", dir, withoutPath(err))
	}
	// filepath.Abs removes "link/.." without following the link, which could give the wrong directory.
	if strings.Contains(dir, "..") {
		real, _ := filepath.EvalSymlinks(dir)
		dir = cmp.Or(real, dir)
	}
	return filepath.Abs(dir)
}

// maxArgument is the length of the longest command that is passed as an argument. Linux limits a
// single argument to 128 KiB.
const maxArgument = 120 << 10

// preparePOSIX sets the arguments of bash or sh. The last argument is the command, or the path of a
// script file that contains the command.
func preparePOSIX(l *launch, call invocation) error {
	args := []string{"sh"}
	if l.shellName == "bash" {
		args = []string{"bash", "--norc", "--noprofile"}
	}
	// Git Bash truncates an argument at about 8 KB, and turns each pair of backslashes into one.
	if l.env.windows() || len(call.command) > maxArgument {
		path, err := call.writeScript(".sh", call.command)
		l.args = append(args, filepath.ToSlash(path))
		return err
	}
	l.args = append(args, "-c", "--", call.command)
	return nil
}

// pathInShell converts a native path to the form that a command in this shell would use. For
// example, C:\a becomes /c/a for Git Bash and /mnt/c/a for WSL.
func (s shell) pathInShell(path string) string {
	drive, rest, ok := strings.Cut(path, `:\`)
	if !ok || len(drive) != 1 || !s.posix() {
		return path
	}
	path = "/" + strings.ToLower(drive) + "/" + strings.ReplaceAll(rest, `\`, "/")
	if s.name == "wsl" {
		return "/mnt" + path
	}
	return path
}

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
