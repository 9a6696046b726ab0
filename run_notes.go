package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// This file makes the notes on a command: what it seems to be waiting for, and what its output or
// its exit code alone would not explain.

// advice holds the hints that notes give when a command needed more time, an answer to a prompt, or
// a terminal. The caller supplies them, since the command line and the MCP tools have different
// options.
type advice struct {
	forTime, forAnswer, forTerminal string
}

// explainStart returns the error for a shell that the system would not start.
func explainStart(l launch, err error) error {
	fix := "check that program, and that this user may enter " + cmp.Or(l.dir, "the working directory")
	switch {
	case errors.Is(err, syscall.EAGAIN):
		fix = "the limit on processes is reached (ulimit -u, or a container's); wait for a command to end, or stop a job"
	case errors.Is(err, syscall.ENOMEM), errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		fix = "run fewer commands at once"
	case errors.Is(err, syscall.E2BIG):
		fix = "the environment is too large; pass long values in a file, or on stdin"
	}
	return fmt.Errorf("cannot start %s: %w; %s", l.path, err, fix)
}

var (
	// notJobControlPattern matches the parts of a command in which & leaves nothing behind: quotes,
	// a comment, a here-document, arithmetic, and all that comes before a wait.
	notJobControlPattern = lazyPattern(`(?s)\\.|'[^']*'|"(\\.|[^"\\])*"|(^|\s)#[^\n]*|<<.*|\(\(.*?\)\)|^.*\bwait\b`)
	// backgroundPattern matches a single & at the end of a command.
	backgroundPattern = lazyPattern(`[^&|]&(\s|\)|$)`)
)

// seemsToDetach reports whether a command seems to leave a process in the background. We cannot see
// afterwards which processes the terminal's hang-up killed, so the note for such a command is only
// a general warning.
func seemsToDetach(command string) bool {
	return backgroundPattern().MatchString(notJobControlPattern().ReplaceAllString(command, "x"))
}

// note adds a note to the result of the next read. A note that was added before is not added again.
func (x *execution) note(format string, args ...any) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if note := fmt.Sprintf(format, args...); !slices.Contains(x.notes, note) {
		x.notes = append(x.notes, note)
	}
}

// explainWSL adds notes on what WSL and wslWrapper have reported.
func (x *execution) explainWSL(stopped error) {
	reports := x.wsl[x.errorStream()]
	if reports.hasPathWarning {
		x.note("WSL could not reach some folders of the Windows PATH, so their programs are missing.")
	}
	hasFailed := stopped == errTimeout || stopped == nil && x.exit.code != 0
	switch {
	case !reports.started && hasFailed:
		x.note("WSL did not get as far as starting the command, so its default distribution may be broken. " +
			"Set shell to cmd or pwsh to do without it.")
	case reports.hasLeftoverChild && stopped == nil:
		x.note("Something was left running in the background. WSL closes its output when the shell exits, so it ends " +
			"at its next write unless that is redirected. To follow it, run it without & and set background.")
	}
}

// crashSignals describes the signals that end a program without its asking.
var crashSignals = map[syscall.Signal]string{
	syscall.SIGSEGV: "SIGSEGV, a bad memory access",
	syscall.SIGBUS:  "SIGBUS, a bad memory access",
	syscall.SIGABRT: "SIGABRT, as after a failed assertion",
	syscall.SIGILL:  "SIGILL, an illegal instruction",
	syscall.SIGFPE:  "SIGFPE, as after a division by zero",
	syscall.SIGKILL: "SIGKILL, as when memory runs out",
}

// promptSilence is how long a program must be silent after a prompt before we report that it is waiting.
const promptSilence = 2 * time.Second

var (
	// promptPattern matches an unfinished line that ends like a question or a prompt.
	promptPattern = lazyPattern(
		`[?？:：❯›»]\s*$`,
		`(^|[^=-]|[^=-]=)>\s*$|\$\s*$|(^|[^#])# $|(^|\D)% $`, // a shell or a REPL
		`[?？:：]\s*[(\[][^()\[\]#=%]*[)\]]\s*$`,               // a default follows: "name: (shop)"
		`(?i)[(\[]y(es)?/no?\b.*[)\]]\s*$`,
		`^\(\w+\) $`,                                                    // a debugger
		`(?i)^--.*(more|paging).*(--|%\)) ?$|\(END\) ?$|^lines \d+-\d+`, // a pager
		`^\? |(?i)\b(press|hit) (enter|return|any key)|按任意键`,
	)
	// notPromptPattern matches lines that only end like a prompt: a count of steps, or markup.
	notPromptPattern = lazyPattern(`\d/\d+[)\]]\s*$`, `(</\w+|/)>\s*$`)
)

// describeWaiting returns a sentence that says what the command seems to be waiting for, or "" if
// it does not seem to be waiting. forAnswer is the hint on how to answer a prompt.
func (x *execution) describeWaiting(forAnswer string) string {
	now := x.output.snapshot(allRows)
	if now.wantsTerminal {
		return "It draws a full screen, which needs a terminal: " + x.advice.forTerminal + "."
	}
	text := now.texts[now.latest]
	end := text.bytes(span{text.end() - maxQuote, text.end()})
	line := strings.ToValidUTF8(string(end[lastLineStart(end):]), "")
	written := x.activity()
	isUnanswered := written.bytes > x.answeredAt.Load() && written.silence >= promptSilence
	isPrompt := promptPattern().MatchString(line) && !notPromptPattern().MatchString(line)
	if !isUnanswered || now.onAlternate || !isPrompt {
		return ""
	}
	return fmt.Sprintf("It seems to be waiting for an answer to %q: %s.", strings.TrimSpace(line), forAnswer)
}

// deniedWriteMessages are parts of the messages with which programs report the errors that the
// limit on writes causes. Some lack their first letter, so that they match it in either case.
var deniedWriteMessages = []string{
	"ermission denied", "EACCES", "PermissionError", "AccessDenied",
	"权限不够", "Keine Berechtigung", "Permission non accord",
	"ross-device link", "EXDEV", "跨设备链接", "no new privileges",
}

// otherDenialPattern matches a denial that the limit on writes cannot have caused.
var otherDenialPattern = lazyPattern(`(^|[^\w/.-])/(proc|sys)/`, `denied \(publickey`, `denied, please try`)

// reportsDeniedWrite reports whether text has an error message that the limit on writes may have
// caused. It ignores source code, errors in /proc and /sys, and failed SSH logins.
func reportsDeniedWrite(text []byte) bool {
	for _, message := range deniedWriteMessages {
		if !includes(text, message) {
			continue
		}
		for line := range bytes.Lines(text) {
			if includes(line, message) && !otherDenialPattern().Match(line) && !isSource(line) {
				return true
			}
		}
	}
	return false
}

// explainTimeout adds the notes on a timeout. waiting is from describeWaiting. It and cpuNote may be "".
func (x *execution) explainTimeout(waiting, cpuNote string) {
	x.note("The command timed out after %v and was stopped. %s", x.Timeout.duration(), cmp.Or(waiting, x.advice.forTime))
	if waiting == "" && cpuNote != "" {
		x.note("%s", cpuNote)
	}
	switch {
	case x.terminal && x.pipes.input.keyboard.midLine.Load():
		x.note("The input did not end with a newline, so the command may have been waiting for Enter.")
	case x.pipes.isConsole() && !x.interactive:
		x.note("It may have been waiting for input, since a Windows terminal cannot end that without answering a prompt. " +
			"Give it all its answers in stdin, run it without pty, or talk to it as a background job.")
	case runtime.GOOS == "windows" && !x.terminal && x.wsl == nil:
		x.note("A prompt on the console, as for a password, is not shown and waits until the timeout. " +
			"If that may be the cause, run the command with pty.")
	}
}

// addNotes gives r the notes on its text and exit code, and any others that no read has taken.
func (x *execution) addNotes(r *reading) {
	r.hasInvalidBytes = r.hasInvalidBytes && !x.raw // raw output has them as they are
	for _, note := range r.notesOnText() {
		x.note("%s", note)
	}
	// Terminals and Windows programs end every line with CRLF, so there the CR is not data.
	if x.shell.posix() && !x.terminal && r.hasCRLF {
		x.note("Some lines ended in CRLF, shown here as LF; with strip_ansi off the CR is kept.")
	}
	if r.ExitCode != nil && r.stopped == nil && (x.shell.posix() || !x.runner.windows()) {
		if signal, ok := crashSignals[syscall.Signal(*r.ExitCode-statusSignal)]; ok {
			x.note("Exit code %d usually means that a program was ended by %s.", *r.ExitCode, signal)
		}
	}
	// A file that is not executable also gives "Permission denied".
	notExecutable := r.ExitCode != nil && *r.ExitCode == statusNotExecutable
	if x.sawDeniedWrite.Load() && !notExecutable {
		x.note("%s, by shellproxy's setting writable, which may be why a write or a link was refused. "+
			"Work there, or ask the user to add a folder.", x.runner.writeLimit)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	r.Notes = slices.Clone(x.notes[x.notesRead:])
	x.notesRead = len(x.notes)
	if s := r.selection; s != nil && (r.Running || r.TimedOut) {
		note := fmt.Sprintf("The cursor is on row %d of the screen, in column %d.", s.row, s.column)
		if len(s.reversed) > 0 {
			note += ` Highlighted: "` + strings.Join(s.reversed, `", "`) + `".`
		}
		r.Notes = append(r.Notes, note)
	}
}
