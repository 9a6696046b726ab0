package main

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// This file finds WSL, and runs a command inside it through a wrapper script. The code is portable,
// so that it can be tested on any system.

// A distribution describes a Linux distribution in WSL, as the Windows registry records it.
type distribution struct {
	name      string
	installed bool
}

// findWSL finds wsl.exe, if WSL has a usable default distribution. It reads the registry and never
// runs wsl.exe, which exists even without WSL and then waits a minute for a key press.
func findWSL(m machine, _ string) (string, error) {
	if !m.windows() {
		return "", errors.New("it runs on Windows only")
	}
	switch d := m.distribution(); {
	case d.name == "":
		return "", errors.New("WSL has no default distribution")
	case !d.installed:
		return "", fmt.Errorf("WSL's default distribution, %s, is not fully installed", d.name)
	case strings.HasPrefix(normalize(d.name), "docker-desktop"):
		return "", fmt.Errorf("WSL's default distribution, %s, has no bash", d.name)
	}
	return m.firstProgram(append(m.onPath("wsl"), m.system32("wsl.exe")), "wsl.exe is not on PATH or in System32")
}

// isLinuxPath reports whether a working directory is a path inside WSL, and not a Windows path.
func isLinuxPath(path string) bool {
	fromHome := path == "~" || strings.HasPrefix(path, "~/")
	fromRoot := strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") // two slashes begin a UNC path
	return fromHome || fromRoot
}

// wslWrapper is a bash script that runs the command inside WSL, where a Windows process cannot
// control it.
//
// The wrapper changes directory itself, because WSL runs a command in the Linux home directory when
// it cannot translate the Windows working directory.
//
// WSL starts the wrapper with a fixed PATH, so the wrapper adds toolFolders, before the Windows
// folders. It also applies the caller's values of the variables that WSL overwrites: see
// wslOwnVariables.
//
// The wrapper's stdin is called the lifeline. It closes when shellproxy stops the command or dies,
// and the wrapper then ends the command's processes. The command's own input must therefore travel
// over the lifeline, as the lines that frameInput makes. The wrapper buffers those lines in a file,
// so that it sees the lifeline close even if the command reads nothing.
//
// WSL's output pipes belong to root, so a command could not open /dev/stderr. The command therefore
// gets its own pipes, and a cat process copies each of them. WSL closes its pipes when the wrapper
// exits, and a child that the command left behind may keep cat from ever ending. So the wrapper
// sends a report through each cat, and waits until shellproxy has seen them and closed the
// lifeline. After a stop the lifeline is closed already, so it also gives each cat a moment to end.
//
// WSL relays the two streams independently, so to keep their order the wrapper must join them first.
//
// The wrapper reports its state to shellproxy in its output: see wslReports.
//
// The script has no double quote or backslash, which argument quoting could damage. Instead, IFS is
// empty and globbing is off, so that an unquoted $name is one literal word.
const wslWrapper = `IFS=; set -f
tag=$1 system=$2 given=$3 hasInput=$4 joined=$5 command=$6 wrapper=$$ dir=$3
printf %s ` + reportPrefix + `${tag}S >&2
[[ $joined == true ]] && exec 2>&1
[[ $dir == '~'* ]] && dir=$HOME${dir:1}
[[ $system == linux ]] || dir=$(wslpath -u $given 2>/dev/null) || dir=
[[ $dir ]] && cd -- $dir 2>/dev/null || {
  printf 'shellproxy: WSL cannot work in %s, so nothing was run; ` +
	`give a cwd that exists and is mounted there, or set shell to cmd' $given; echo; exit 125; } >&2
linux=${PATH%%:/mnt/*}; windows=${PATH:${#linux}}
for folder in ` + toolFolders + ` /usr/bin /bin; do
  [[ -d $folder && :$linux: != *:$folder:* ]] && linux+=:$folder
done
PATH=$linux$windows
exec 3<&0 4>/dev/null 5</dev/null </dev/null
if [[ $hasInput == true ]]; then
  spool=$(mktemp) && exec 4>$spool 5<$spool && rm $spool || exit 125
  exec < <(exec 2>/dev/null 3<&-
    line=
    while [[ $line != . ]] && kill -0 $wrapper; do
      if read -r -u 5 part; then line+=$part; [[ $line == . ]] || { printf %b ${line:1}; line=; }
      else line+=$part; sleep 0.05; fi
    done)
fi
exec 7> >(exec cat 3<&-); copier[7]=$!
if [[ $joined == true ]]; then exec 8>&7; else exec 8> >(exec cat >&2 3<&- 7>&-); fi; copier[8]=$!
(trap - INT QUIT; setsid=$(type -P setsid)
  for name in ${!` + wslEntryPrefix + `@}; do
    entry=${!name}; unset $name; if [[ $entry == *=* ]]; then export $entry; else unset $entry; fi
  done
  export $tag=1; exec $setsid $BASH --norc --noprofile -c -- $command bash) <&0 >&7 2>&8 3<&- 4>&- 5<&- 7>&- 8>&- &
shell=$!
exec 6>&2 </dev/null >/dev/null 2>&1
(trap '' HUP; cat <&3 >&4; trap '' TERM
  for signal in TERM KILL; do
    kill -$signal -- -$shell
    (set +f; grep -lsz ^$tag= /proc/[0-9]*/environ) | cut -d/ -f3 | xargs -r kill -$signal
    [[ $signal == TERM ]] && sleep 1
  done) 6>&- 7>&- 8>&- &
watcher=$!
wait $shell; code=$?
kill $watcher; trap '' PIPE
kill -0 -- -$shell && printf %s ` + reportPrefix + `${tag}C >&6
end=` + reportPrefix + `${tag}E
printf %s $end >&7 && { [[ $joined == true ]] || printf %s $end >&8; } && exec 7>&- 8>&- && cat <&3
for ((waits = 0; waits < 25; waits++)); do
  kill -0 ${copier[7]} || kill -0 ${copier[8]} || break
  sleep 0.02
done
exit $code`

// wslOwnVariables lists the variables that WSL overwrites after it has applied WSLENV. A caller's
// entry for such a variable is therefore passed as the value of another variable, whose name starts
// with wslEntryPrefix: SHELLPROXY_ENTRY_HOME=HOME=/h.
var wslOwnVariables = []string{"HOME", "USER", "LOGNAME", "SHELL", "LANG", "PATH"}

const wslEntryPrefix = "SHELLPROXY_ENTRY_"

// reportPrefix begins each report from wslWrapper. It is followed by the command's tag and one
// letter.
const reportPrefix = "␞"

// wslReports removes the reports of wslWrapper from one of a command's streams, and records what they say.
type wslReports struct {
	prefix           []byte // reportPrefix and the tag
	partial          []byte // the last bytes, held back because they may begin a report or a warning
	started          bool   // report S: WSL has started the wrapper
	hasLeftoverChild bool   // report C: the shell has exited, and a process in its group is still running
	hasEnded         bool   // report E: all that the shell wrote has come
	hasPathWarning   bool   // WSL's own warning was removed
}

// pathWarningPattern matches the line that wsl.exe prints for a folder of PATH that it cannot reach.
var pathWarningPattern = lazyPattern(`(?m)^(wsl: |<3>WSL .*)Failed to translate .*\n`)

// filter takes the next bytes of the stream, and returns them without any reports.
func (r *wslReports) filter(data []byte) (kept []byte) {
	data = append(r.partial, data...)
	if !r.started { // until then the text is WSL's own
		own, _, hasReport := bytes.Cut(data, r.prefix)
		if !hasReport {
			own = own[:lastLineStart(own)]
		}
		kept = pathWarningPattern().ReplaceAll(own, nil)
		r.hasPathWarning = r.hasPathWarning || len(kept) < len(own)
		data = data[len(own):]
	}
	for {
		before, after, found := bytes.Cut(data, r.prefix)
		if !found || len(after) == 0 {
			break
		}
		switch after[0] {
		case 'S':
			r.started = true
		case 'C':
			r.hasLeftoverChild = true
		case 'E':
			r.hasEnded = true
		}
		kept = append(kept, before...)
		data = after[1:]
	}
	// Hold back the longest suffix of data that could be the start of a report.
	n := min(len(data), len(r.prefix))
	for !bytes.HasSuffix(data, r.prefix[:n]) {
		n--
	}
	if !r.started {
		n = len(data)
	}
	r.partial = slices.Clone(data[len(data)-n:])
	return append(kept, data[:len(data)-n]...)
}

// endOfInput is the line that marks the end of the command's input on the lifeline (see
// wslWrapper).
const endOfInput = ".\n"

// frameInput encodes data as one line for the lifeline: a plus sign, and then data with the escapes
// that printf %b decodes.
func frameInput(data []byte) []byte {
	line := []byte{'+'}
	for _, b := range data {
		if b < ' ' || b >= deleteByte || b == '\\' {
			line = fmt.Appendf(line, `\x%02x`, b)
		} else {
			line = append(line, b)
		}
	}
	return append(line, '\n')
}

// maxWSLCommand is the length of the longest command that is passed as an argument to wsl.exe.
// Quoting can double the length, and a Windows command line is limited to 32,767 characters.
const maxWSLCommand = 14 << 10

// prepareWSL sets the arguments that make bash run wslWrapper in WSL's default distribution. The
// command is passed to the wrapper as an argument, or in a file if it is longer than maxWSLCommand.
// A request for a pseudo-terminal is an error.
func prepareWSL(l *launch, call invocation) error {
	if call.terminal { // the wrapper needs stdin for its lifeline
		return errors.New("pty does not work with the shell wsl; " +
			"set shell to cmd or pwsh, or run the command without pty")
	}
	system := "linux"
	dir := call.dir
	if !isLinuxPath(dir) {
		absolute, err := filepath.Abs(l.dir)
		if err != nil {
			return fmt.Errorf("cannot tell the working directory: %w; give a cwd", err)
		}
		system = "windows"
		dir = absolute
	}
	env := l.env
	var forwarded []string // the entries of WSLENV; a variable reaches Linux only if WSLENV names it
	for _, entry := range slices.Concat(unattended, []string{editorVariable + "=", gitParameters + "="}, call.env) {
		name, _, isSet := strings.Cut(entry, "=")
		if slices.Contains(wslOwnVariables, name) {
			env = env.with(wslEntryPrefix + name + "=" + entry)
			forwarded = append(forwarded, wslEntryPrefix+name+"/u")
		} else if isSet {
			forwarded = append(forwarded, name+"/u")
		}
	}
	command := call.command
	if len(command) > maxWSLCommand {
		path, err := call.writeScript(".sh", command)
		if err != nil {
			return err
		}
		env = env.with("SHELLPROXY_COMMAND_FILE=" + path)
		forwarded = append(forwarded, "SHELLPROXY_COMMAND_FILE/up")
		command = `. "$SHELLPROXY_COMMAND_FILE"`
	}
	if existing := strings.Trim(env.get("WSLENV"), ":"); existing != "" {
		forwarded = slices.Insert(forwarded, 0, existing)
	}
	l.env = env.with("WSLENV="+strings.Join(forwarded, ":"), "WSL_DISABLE_WARNINGS=1")
	// Without --exec, the user's login shell would expand the arguments first.
	l.args = []string{
		l.path, "--exec", "bash", "--norc", "--noprofile", "-c", wslWrapper,
		"shellproxy", call.tag, system, dir, fmt.Sprint(call.hasInput), fmt.Sprint(call.joined), command, // its $0 to $6
	}
	prefix := []byte(reportPrefix + call.tag)
	l.wsl = &[2]wslReports{{prefix: prefix, started: !call.joined}, {prefix: prefix}} // report S comes on stderr
	return nil
}
