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

// This file chooses a shell, and works out the program, arguments, variables and
// directory with which a command starts. It starts nothing itself. What cmd,
// PowerShell and WSL need is in detect_shells.go.

// A shellKind is one of the shells that can be asked for.
type shellKind struct {
	name    string
	find    func(m machine, name string) (path string, err error)
	prepare func(*launch, invocation) error // sets how the command reaches the shell
}

// shellTable has every shell that can be asked for, in the order in which they are listed.
var shellTable = []shellKind{
	{"cmd", findCmd, prepareCmd},
	{"bash", findPOSIX, preparePOSIX},
	{"wsl", findWSL, prepareWSL},
	{"pwsh", findPowerShell, preparePowerShell},
	{"sh", findPOSIX, preparePOSIX},
}

// A machine is what the choice of a shell depends on, apart from which files
// exist.
type machine struct {
	environment
	distribution func() (distribution, error) // WSL's default one
}

// A shell is one that is installed.
type shell struct {
	shellKind
	path   string
	reason string // why auto picked it
}

// posix reports whether the shell takes the syntax of sh.
func (s shell) posix() bool {
	return s.name == "bash" || s.name == "sh" || s.name == "wsl"
}

// reportedName tells Windows PowerShell, whose syntax is older, from pwsh.
func (s shell) reportedName() string {
	if isWindowsPowerShell(s.path) {
		return "powershell"
	}
	return s.name
}

// find returns the shell with a name, which must be in shellTable. The error says
// why it is missing.
func (m machine) find(name string) (shell, error) {
	i := slices.IndexFunc(shellTable, func(kind shellKind) bool { return kind.name == name })
	kind := shellTable[i]
	path, err := kind.find(m, name)
	return shell{shellKind: kind, path: path}, err
}

// choose returns the shell for one of shellChoices. It starts no program, so it cannot hang.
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
	s, missing := m.find(first)
	if missing == nil {
		s.reason = first + " is the first choice, and is installed"
		return s, nil
	}
	s, err := m.find(second)
	if err != nil {
		return s, fmt.Errorf("there is neither %s (%w) nor %s (%w); %s",
			first, missing, second, err, m.describeInstalled())
	}
	s.reason = fmt.Sprintf("%s is missing (%v)", first, missing)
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

// onPath returns where a program would be in each folder of PATH. Relative
// folders are left out: a checkout must not be able to supply the shell.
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

// firstProgram returns the first of paths that is an executable file, or an
// error with the text otherwise.
func (m machine) firstProgram(paths []string, otherwise string) (string, error) {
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
	return "", errors.New(otherwise)
}

// findPOSIX finds bash or sh. On Windows it looks only in the folder of Git for
// Windows, because the bash.exe on PATH there is usually WSL's launcher.
func findPOSIX(m machine, name string) (string, error) {
	if !m.windows() {
		return m.firstProgram(m.onPath(name), "it is not on PATH")
	}
	var roots, paths []string
	for _, git := range m.onPath("git") { // in cmd, bin or mingw64\bin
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
	dir      string   // empty for our own
	env      []string // NAME=value, or a bare NAME to remove it
	terminal bool
	joined   bool // stdout and stderr are one pipe, so that lines keep their order

	// The runner fills in the rest.
	hasInput bool
	oem      oemPage // only Windows has one
	tag      string  // a variable with a fresh name, by which the command's processes are found
	// writeScript puts text in a private file that lasts as long as the command.
	writeScript func(suffix, text string) (path string, err error)
}

// A launch is how to start a shell for an invocation.
type launch struct {
	shellName   string
	path        string
	args        []string // with the program's name
	commandLine string   // on Windows, used as it is in place of args
	env         environment
	dir         string
	wsl         *wslReports // nil unless the shell is in WSL, behind wslWrapper
	notes       []string
}

// launch checks call, and returns how to start the shell for it. env is our own
// environment, from which the command's is made. It may write a file through
// call.writeScript.
func (s shell) launch(env environment, call invocation) (launch, error) {
	if strings.TrimSpace(call.command) == "" {
		return launch{}, errors.New("the command is empty; give one, such as \"git status\"")
	}
	if strings.Contains(call.command+strings.Join(call.env, ""), "\x00") {
		return launch{}, errors.New("a command or a variable cannot hold a NUL character; pass such data on stdin")
	}
	l := launch{shellName: s.name, path: s.path}
	dirIsInWSL := s.name == "wsl" && isLinuxPath(call.dir) // only wslWrapper can check it
	if call.dir != "" && !dirIsInWSL {
		dir, err := existingDir(env.expandHome(call.dir))
		if err != nil {
			return l, err
		}
		l.dir = dir
		if !env.windows() {
			env = env.with("PWD=" + l.dir) // or pwd resolves its links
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
	// Cleaning "link/.." as text would name another directory than the system finds.
	if strings.Contains(dir, "..") {
		real, _ := filepath.EvalSymlinks(dir)
		dir = cmp.Or(real, dir)
	}
	return filepath.Abs(dir)
}

// maxArgument is the longest command that is passed as an argument. Linux
// allows one 128 KiB.
const maxArgument = 120 << 10

// preparePOSIX sets the arguments of bash or sh. They end with the command, or with a script file that holds it.
func preparePOSIX(l *launch, call invocation) error {
	args := []string{"sh"}
	if l.shellName == "bash" {
		args = []string{"bash", "--norc", "--noprofile"}
	}
	// Git Bash cuts an argument at about 8 KB, and halves its backslashes.
	if l.env.windows() || len(call.command) > maxArgument {
		path, err := call.writeScript(".sh", call.command)
		l.args = append(args, filepath.ToSlash(path))
		return err
	}
	l.args = append(args, "-c", "--", call.command)
	return nil
}

// pathInShell returns one of our paths as a command in this shell would write it.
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

// pathWarnings tell of a variable in PATH that the MCP client has not expanded.
func (e environment) pathWarnings() []string {
	for _, dir := range e.path() {
		if !e.windows() && strings.Contains(dir, "$") && !isExistingFolder(dir) {
			return []string{fmt.Sprintf("PATH holds %q, which the client did not expand, so tools may be missing; "+
				"write the folders out, or start the server through a shell or a version manager", dir)}
		}
	}
	return nil
}

// usualFolders are where developers' tools are usually installed on Unix. wslWrapper reads them as shell words.
const usualFolders = "/usr/local/bin /opt/homebrew/bin /usr/bin /bin /usr/local/go/bin ~/.local/bin ~/go/bin ~/.cargo/bin"

// withUsualPath appends usualFolders to PATH, because
// desktop MCP clients on Unix pass a bare one.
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

// withProgramExtensions adds to PATHEXT those of Windows' programs that it lacks.
// PowerShell turns a missing PATHEXT into .CPL alone, and passes that on.
func (e environment) withProgramExtensions() environment {
	have := strings.FieldsFunc(e.get("PATHEXT"), func(r rune) bool { return r == ';' })
	for _, extension := range []string{".COM", ".EXE", ".BAT", ".CMD"} {
		if !slices.ContainsFunc(have, func(other string) bool { return strings.EqualFold(other, extension) }) {
			have = append(have, extension)
		}
	}
	return e.with("PATHEXT=" + strings.Join(have, ";"))
}

// path returns the folders of PATH. On Unix, an empty or missing PATH means the system's own.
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

// These shell functions are git's editors, so that one that was only inherited or
// configured never opens. gitEditor runs the editor that the command names in
// VISUAL or EDITOR, which we set to false. With none, it lets a commit message
// stand, and fails for any other file, since accepting a hunk or a rebase's plan
// unedited would do what the caller did not mean. gitSequenceEditor defers to
// the ordinary editor, as git itself does.
const (
	gitEditor = `f() { for e in "$VISUAL" "$EDITOR"; do ` +
		`[ "${e:-false}" = false ] || { eval "$e \"\$@\""; return; }; done; ` +
		`v=GIT_EDITOR; case $1 in *-todo) v=GIT_SEQUENCE_EDITOR; esac; ` +
		`echo "shellproxy: no editor ran, so ${1##*/} is unchanged; to edit it, set $v to a command" >&2; ` +
		`[ "${1%MSG}" != "$1" ]; }`
	gitSequenceEditor = `g() { eval "$(git var GIT_EDITOR) \"\$@\""; }`
	// git quotes its editor in errors, so the functions' text is in this variable.
	editorVariable = "SHELLPROXY_EDITOR"
)

// withGitConfig adds one git setting after those in GIT_CONFIG_COUNT, unless the
// caller's own variables set that key. Such a setting overrides the user's files,
// and `git -c` still overrides it.
func (e environment) withGitConfig(key, value string, callers []string) environment {
	for _, entry := range callers {
		if strings.HasPrefix(entry, "GIT_CONFIG_KEY_") && strings.HasSuffix(folded(entry), "="+key) {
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

// forCommand returns the environment of a command, in which the caller's
// entries win over all that we change.
func (e environment) forCommand(call invocation) environment {
	// bash obeys these in spite of --norc.
	e = e.without("BASH_ENV", "SHELLOPTS", "BASHOPTS", "CDPATH", "BASH_FUNC_*")
	// These belong to the program that started us.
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
		if call.terminal { // there is no cat, and on a console programs do start their pager
			e = e.with(`PAGER=findstr "^"`, `MANPAGER=findstr "^"`)
		}
		e = e.withDefault("PYTHONIOENCODING", "utf-8")
		e = e.with("WSL_UTF8=1") // or wsl.exe writes UTF-16
		// Some MCP clients drop these. Without ProgramData, Windows' ssh exits 255 and prints nothing.
		e = e.withProgramExtensions()
		e = e.withDefault("COMSPEC", e.system32("cmd.exe"))
		e = e.withDefault("WINDIR", e.windowsFolder())
		drive, _, _ := strings.Cut(e.windowsFolder(), `\`)
		e = e.withDefault("ProgramData", drive+`\ProgramData`)
		e = e.withDefault("ProgramFiles(x86)", drive+`\Program Files (x86)`)
		e = e.withDefault("ProgramW6432", cmp.Or(e.get("PROGRAMFILES"), drive+`\Program Files`))
	case hasLocale: // it is left as it is
	case e.goos == "darwin":
		e = e.with("LC_CTYPE=en_US.UTF-8")
	default:
		e = e.with("LC_CTYPE=C.UTF-8")
	}
	e = e.with(call.env...)
	e = e.withGitConfig("core.editor", `eval "$`+editorVariable+`"; f`, call.env)
	return e.withGitConfig("sequence.editor", `eval "$`+editorVariable+`"; g`, call.env)
}
