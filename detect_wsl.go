package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A distribution is what the registry says of one of WSL's Linux systems.
type distribution struct {
	name      string
	installed bool
}

// findWSL asks the registry and never wsl.exe, which is there even without WSL
// and then waits a minute for a key.
func findWSL(m machine) (string, error) {
	if !m.windows() {
		return "", errors.New("it runs on Windows only")
	}
	switch d, err := m.distribution(); {
	case err != nil || d.name == "":
		return "", errors.New("WSL has no default distribution")
	case !d.installed:
		return "", fmt.Errorf("WSL's default distribution, %s, is not fully installed", d.name)
	case strings.HasPrefix(folded(d.name), "docker-desktop"):
		return "", fmt.Errorf("WSL's default distribution, %s, has no bash", d.name)
	}
	return m.firstProgram(append(m.onPath("wsl"), m.system32("wsl.exe")), "wsl.exe is not on PATH or in System32")
}

func isLinuxPath(path string) bool {
	return path == "~" || strings.HasPrefix(path, "~/") || strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//")
}

// wslGuard runs the command on the Linux side, which Windows cannot reach into.
// Its stdin is a lifeline: when that closes, because we stop the command or have
// died, it ends the command's processes. So the command's own input must come
// inside it, as the lines that frameInput makes. They wait in a file, so that a
// command that reads nothing cannot hide the lifeline's end.
//
// It has no double quote or backslash, which argument quoting could damage.
// Instead, with IFS empty and globbing off, a bare $name is one literal word.
const wslGuard = `IFS=; set -f
marker=$1 dir=$2 input=$3 command=$4 guard=$$
[[ $dir == '~'* ]] && dir=$HOME${dir:1}
cd -- $dir 2>/dev/null || { printf 'shellproxy: cannot work in %s; cwd must be a directory that exists' $dir; echo; exit 125; } >&2
exec 3<&0 4>/dev/null 5</dev/null </dev/null
if [[ $input == input ]]; then
  spool=$(mktemp) && exec 4>$spool 5<$spool && rm $spool || exit 125
  exec < <(exec 2>/dev/null 3<&-
    line=
    while [[ $line != . ]] && kill -0 $guard; do
      if read -r -u 5 part; then line+=$part; [[ $line == . ]] || { printf %b ${line:1}; line=; }
      else line+=$part; sleep 0.05; fi
    done)
fi
(trap - INT QUIT; export $marker=1; exec setsid bash --norc --noprofile -c -- $command) <&0 3<&- 4>&- 5<&- &
shell=$!
exec </dev/null >/dev/null 2>&1
(trap '' HUP; cat <&3 >&4; trap '' TERM
  for signal in TERM KILL; do
    kill -$signal -- -$shell
    (set +f; grep -lsz ^$marker= /proc/[0-9]*/environ) | cut -d/ -f3 | xargs -r kill -$signal
    [[ $signal == TERM ]] && sleep 1
  done) &
watcher=$!
wait $shell; code=$?
kill $watcher
exit $code`

// The last line of a command's input on a lifeline.
const endOfInput = ".\n"

// frameInput returns data as one line for printf %b.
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

// maxWSLCommand is the longest command that is passed to wsl.exe. Quoting can
// double it, and a Windows command line has 32,767 characters.
const maxWSLCommand = 14 << 10

func prepareWSL(l *launch, call invocation) error {
	dir, input, command := ".", "none", call.command
	if isLinuxPath(call.dir) {
		dir = call.dir // not with --cd, whose failure would run the command elsewhere
	}
	if call.hasInput {
		input = "input"
	}
	env := l.env
	var crossing []string // a variable reaches Linux only if WSLENV names it
	gitConfig := slices.DeleteFunc(env.list(), func(entry string) bool { return !isGitConfigEntry(entry) })
	for _, entry := range slices.Concat(unattended, gitConfig, call.env) {
		name, _, _ := strings.Cut(entry, "=")
		crossing = append(crossing, name+"/u")
	}
	if len(command) > maxWSLCommand {
		path, err := call.script(".sh", command)
		if err != nil {
			return err
		}
		env, crossing = env.with("SHELLPROXY_COMMAND_FILE="+path), append(crossing, "SHELLPROXY_COMMAND_FILE/up")
		command = `. "$SHELLPROXY_COMMAND_FILE"`
	}
	if have := strings.Trim(env.get("WSLENV"), ":"); have != "" {
		crossing = slices.Insert(crossing, 0, have)
	}
	l.env = env.with("WSLENV="+strings.Join(crossing, ":"), "WSL_UTF8=1", "WSL_DISABLE_WARNINGS=1")
	// Without --exec, the user's login shell would expand the text first.
	l.args = []string{l.path, "--exec", "bash", "--norc", "--noprofile", "-c", wslGuard, "shellproxy", call.marker, dir, input, command}
	l.lifeline = true
	return nil
}
