package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"
)

// This file chooses a shell, and computes the program, arguments and directory with which a
// command starts. It starts no process itself. Its siblings have the environment, and the shells
// that need more than -c.

// A shellKind describes one of the supported shells, whether or not it is installed.
type shellKind struct {
	find    func(m machine, name string) (path string, err error)
	prepare func(*launch, invocation) error // fills in how the command is passed to the shell
}

// shellTable has every supported shell, by name.
var shellTable = map[string]shellKind{
	"cmd":  {findCmd, prepareCmd},
	"bash": {findPOSIX, preparePOSIX},
	"wsl":  {findWSL, prepareWSL},
	"pwsh": {findPowerShell, preparePowerShell},
	"sh":   {findPOSIX, preparePOSIX},
	"zsh":  {findPOSIX, preparePOSIX},
}

// A machine holds everything that the choice of a shell depends on, except the file system.
type machine struct {
	environment
	distribution func() distribution // returns WSL's default distribution, which has no name if there is none
}

// A shell is a supported shell that is installed.
type shell struct {
	name   string
	path   string
	reason string // why the setting "auto" chose this shell; meaningless for any other setting
}

// posix reports whether the shell uses the syntax of sh.
func (s shell) posix() bool {
	return slices.Contains([]string{"bash", "sh", "zsh", "wsl"}, s.name)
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
	path, err := shellTable[name].find(m, name)
	return shell{name: name, path: path}, err
}

// choose returns the shell to use for name, which must be in shellChoices. It starts no program, so
// it cannot hang.
func (m machine) choose(name string) (shell, error) {
	candidates := []string{name}
	if name == autoShell && m.windows() {
		candidates = []string{"wsl", "cmd"}
	} else if name == autoShell {
		candidates = []string{"bash", "sh"}
	}
	var missing []string
	for _, candidate := range candidates {
		s, err := m.find(candidate)
		if err == nil {
			s.reason = cmp.Or(strings.Join(missing, ", and "), candidate+" is the first choice, and is installed")
			return s, nil
		}
		missing = append(missing, fmt.Sprintf("%s is missing (%v)", candidate, err))
	}
	advice := "no shell was found, so check PATH"
	if present := slices.Sorted(maps.Keys(m.installed())); present != nil {
		advice = "use one of those present: " + strings.Join(present, ", ")
	}
	return shell{}, fmt.Errorf("the shell %s; %s", strings.Join(missing, ", and "), advice)
}

// installed returns the path of each shell that the machine has, by name.
func (m machine) installed() map[string]string {
	paths := map[string]string{}
	for name := range shellTable {
		if s, err := m.find(name); err == nil {
			paths[name] = s.path
		}
	}
	return paths
}

// onPath returns the path that the program would have in each folder of PATH, whether or not it
// exists there.
func (m machine) onPath(name string) (paths []string) {
	if m.windows() {
		name += ".exe"
	}
	for _, dir := range m.path() {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

// firstProgram returns the first of paths that names an executable file. If there is none, it
// returns an error with the text notFound. Relative paths are skipped, so that a checked-out
// repository cannot supply the shell.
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

// findPOSIX finds bash, sh or zsh. On Windows it looks only in the folder of Git for
// Windows, because the bash.exe on PATH there is usually WSL's launcher.
func findPOSIX(m machine, name string) (string, error) {
	if !m.windows() {
		return m.firstProgram(m.onPath(name), "it is not on PATH")
	}
	var roots, paths []string
	for _, git := range m.onPath("git") { // git.exe is in cmd, bin or mingw64\bin under Git's folder
		if fileExists(git) {
			roots = append(roots, filepath.Join(git, "..", ".."), filepath.Join(git, "..", "..", ".."))
		}
	}
	roots = append(roots, filepath.Join(m.get("PROGRAMFILES"), "Git"))
	roots = append(roots, filepath.Join(m.get("LOCALAPPDATA"), "Programs", "Git"))
	for _, root := range roots {
		paths = append(paths, filepath.Join(root, "bin", name+".exe"))
	}
	return m.firstProgram(paths, "it was not found in Git for Windows")
}

// An invocation is the part of a request that decides how its shell is started.
type invocation struct {
	command  string
	dir      string   // empty means shellproxy's working directory
	env      []string // NAME=value, or a bare NAME to remove it
	terminal bool     // the command runs on a pseudo-terminal
	joined   bool     // stdout and stderr share one pipe, so that lines keep their order

	// The runner fills in the rest.
	hasInput        bool
	needsBashSyntax bool    // zsh runs the command in place of an old bash
	oem             oemPage // set only on Windows
	tag             string  // the unique name of an environment variable that identifies the command's processes
	// writeScript writes text to a private file that exists until the command ends.
	writeScript func(suffix, text string) (path string, err error)
}

// A launch describes how to start a shell for an invocation.
type launch struct {
	shell
	args        []string // including the program's name
	commandLine string   // on Windows, if not empty, used verbatim instead of args
	env         environment
	dir         string
	wsl         *[2]wslReports // for stdout and stderr; nil unless the command runs in WSL, under wslWrapper
	charset     string         // the charset of the locale, unless that is UTF-8
	notes       []string       // notes to add to the result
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
	l := launch{shell: s}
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
	l.charset = l.env.legacyCharset()
	if l.charset != "" && strings.ContainsFunc(call.command, func(r rune) bool { return r > unicode.MaxASCII }) {
		l.notes = append(l.notes, fmt.Sprintf("The locale's charset is %s, but the command was passed as UTF-8. "+
			"If its text must match files in that charset, convert it: "+
			"$(printf %%s TEXT | iconv -f UTF-8 -t %[1]s)", l.charset))
	}
	return l, shellTable[s.name].prepare(&l, call)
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
	path, err := filepath.Abs(dir)
	if !isExistingFolder(path) { // a leading ".." has cancelled a link in $PWD, so try without links, as cd does
		realDir, _ := syscall.Getwd()
		path = filepath.Join(realDir, dir)
	}
	return path, err
}

// maxArgument is the length of the longest command that is passed as an argument. Linux limits a
// single argument to 128 KiB.
const maxArgument = 120 << 10

// preparePOSIX sets the arguments of bash, sh or zsh. The last argument is the command, or the path of a
// script file that contains the command.
func preparePOSIX(l *launch, call invocation) error {
	args := []string{l.name}
	switch {
	case l.name == "bash":
		args = append(args, "--norc", "--noprofile")
	case l.name == "zsh" && call.needsBashSyntax: // under emulation, -f would turn globbing off
		args = append(args, "--emulate", "sh", "--no-rcs", "--no-ignore-braces")
	case l.name == "zsh":
		args = append(args, "--no-rcs", "--no-bg-nice")
	}
	if temporary := l.env.get("TMPDIR"); l.name == "zsh" && temporary != "" {
		l.env = l.env.withDefault("TMPPREFIX", filepath.Join(temporary, "zsh")) // for here-documents, in place of /tmp
	}
	// Git Bash truncates an argument at about 8 KB, and turns each pair of backslashes into one.
	if l.env.windows() || len(call.command) > maxArgument {
		path, err := call.writeScript(".sh", call.command)
		l.args = append(args, filepath.ToSlash(path))
		return err
	}
	command := call.command
	if listsProcesses(command) { // it would find its own text in the shell's arguments
		l.env = l.env.with("SHELLPROXY_COMMAND=" + command)
		command = `eval "unset SHELLPROXY_COMMAND; $SHELLPROXY_COMMAND"`
	}
	l.args = append(args, "-c", "--", command)
	return nil
}

// listsProcesses reports whether a command has the word pgrep, pkill or ps.
func listsProcesses(command string) bool {
	words := strings.FieldsFunc(command, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return slices.Contains(words, "pgrep") || slices.Contains(words, "pkill") || slices.Contains(words, "ps")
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
