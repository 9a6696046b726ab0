package main

import (
	"cmp"
	"fmt"
	"runtime"
	"time"
)

// This file makes the notes that explain a tool call's outcome to a model.

// maxPathNote is how much of PATH a note quotes.
const maxPathNote = 4 << 10

var (
	// keyNamePattern matches input that spells out a key, such as "C-c" or "Enter".
	// The caller probably meant to send the key itself.
	keyNamePattern = lazyPattern(
		`^<?((C-|\^|(?i:ctrl|control)[-+ ])[A-Za-z]|(?i:enter|esc|escape)|`+
			`(\\(x[01]\w|u00[01]\w|0[0-3]\d|[er])|\^\[)(\[[A-D])?)>?\s*$`,
		`^<?(Up|Down|Right|Left|Tab)>?$`,
		`\\n$`,
	)
	// interruptPattern matches Ctrl-C, or a name for it.
	interruptPattern = lazyPattern(`(?i)^<?(\x03|(C-|\^|ctrl.|control.)C|\\(x|u00|0)03)>?\s*$`)
)

// explainDelivery returns an error if the job could take none of the input. It adds a
// note if the job took only a part, or if the input is probably not what was meant.
func (c *toolCall) explainDelivery(d delivery) error {
	size := len(c.input)
	switch {
	case d.err == errLongLine:
		return fmt.Errorf("nothing was sent: %w", d.err)
	case d.err == errInputClosed && d.sent == 0:
		return fmt.Errorf("job %s takes no more input: %w; use read_job for its output, or stop_job", c.job.id, d.err)
	case d.err == errInputClosed:
		c.note("The job took only %d of %d bytes of input, and then closed its stdin.", d.sent, size)
	case d.err == errAtPrompt:
		c.note("End-of-file was not sent within the wait: %v. Answer it, or use stop_job.", d.err)
	case d.err != nil && d.sent == size:
		c.note("End-of-file was not sent within the wait, because the job has not read its earlier input. " +
			"stdin is still open.")
	case d.err != nil:
		c.note("The job took only %d of %d bytes of input within the wait: it reads slowly, "+
			"or is not reading. The rest was not sent, and stdin is still open.", d.sent, size)
	case !c.job.terminal && interruptPattern().MatchString(c.input):
		c.note("This job is on pipes, where Ctrl-C is only a byte and interrupts nothing. " +
			"End it with stop_job, or start it with pty.")
	case keyNamePattern().MatchString(c.input[max(0, size-maxQuote):]):
		c.note(`The input was sent as letters; for a key, send its character, in JSON with one backslash: ` +
			`"\n" is Enter, "\u0003" Ctrl-C, "\u0004" Ctrl-D, "\u001b" Esc, and "\u001b[A" to D are the cursor keys.`)
	}
	return nil
}

// addPendingNotes adds the notes that belong in the next result, whichever job that is for:
// warnings about the configuration, and the list of other jobs that have ended.
func (s *server) addPendingNotes(res *result) {
	res.Notes = append(res.Notes, s.warnings...)
	s.warnings = nil
	if ends := s.jobs.reportEnds(); ends != "" {
		res.Notes = append(res.Notes, ends)
	}
}

// bufferingFilterPattern matches a command whose last stage prints nothing until its input ends.
var bufferingFilterPattern = lazyPattern(`[^|]\|&?\s*(tail|sort)(\s('[^']*'|"[^"]*"|>&|[^'";&|>\n])*)?[\s;]*$`)

// explainWait adds notes on the outcome of the call's wait: that until did not match, that
// the command seems to be waiting for input, or why the wait was short or brought no output.
func (c *toolCall) explainWait(res *result) {
	j := c.job
	var waiting string // a sentence on what the command seems to be waiting for
	forAnswer := j.advice.forAnswer
	if j.interactive {
		forAnswer = "send that with write_job"
	}
	switch {
	case !res.Running, c.found.matched:
	case res.hasLeftoverChild:
		waiting = c.cpuNote
	default:
		waiting = cmp.Or(j.describeWaiting(forAnswer), c.cpuNote)
	}
	what := "its output"
	if c.before != nil {
		what = "an answer to the input (not the echo, nor earlier output)"
	}
	switch {
	case c.until == nil, c.found.matched:
		if waiting != "" {
			res.note("%s", waiting)
		}
	case c.found.incomplete:
		res.note("It is not known whether the output matches until: there was too much of it, "+
			"or the pattern is too slow, to search it all. %s", cmp.Or(waiting, "Search the text itself."))
	case !res.Running:
		res.note("The job ended before %s matched until.", what)
	default:
		res.note("The wait of %v ended before %s matched until. %s",
			c.maxWait, what, cmp.Or(waiting, "Call read_job to wait again."))
	}
	if !res.Running || time.Since(c.began) < c.maxWait {
		return
	}
	if c.given["wait_seconds"] && c.waitArg.duration() > c.maxWait {
		res.note("wait_seconds was lowered to %v, the longest that this server lets a call wait.", c.Wait)
	}
	if filter := bufferingFilterPattern().FindStringSubmatch(j.command); filter != nil && j.activity().bytes == 0 {
		var hint string
		// Only Linux lets a filter finish when its job is stopped: see sparedFilters. On a
		// terminal, the filter gets SIGHUP when its shell ends, and prints nothing.
		if runtime.GOOS == "linux" && !j.terminal {
			hint = " stop_job shows what it holds."
		}
		res.note("The command ends in | %s, which prints only at its end.%s", filter[1], hint)
	}
}

// shellOnlyPattern matches a command whose only effects are on its own shell, such as
// "cd src && export A=1".
var shellOnlyPattern = lazyPattern(
	`^(\s*(cd |export [\w ]+=|source |\. )(\\.|'[^']*'|"(\\.|[^"\\])*"|[^;&|<>\n'"])*(&&|;|\n|$))+\s*$`)

// explainState adds notes on the job's state: why the call returned while the command
// is still running, or what the exit code alone does not explain.
func (c *toolCall) explainState(res *result) {
	const (
		follow   = "Follow it with read_job, or end it with stop_job."
		notFound = "Each call is a new shell, without start-up files or exported functions."
	)
	j := c.job
	switch {
	case res.stopped != nil && res.stopped != errStopRequested: // another note already gives the reason
	case !res.Running && isClosed(j.continuesInChild):
		res.note("What the shell left in the background has ended. " +
			"Its exit code is not known: exit_code is the shell's.")
	case res.ExitCode == nil, *res.ExitCode != statusNotFound:
	case j.wsl != nil:
		res.note("%s Under WSL, a Windows program needs its .exe.", notFound)
	case !c.server.runner.windows():
		res.note("%s PATH was %s", notFound, shorten(j.path, maxPathNote))
	}
	switch {
	case !c.startedJob:
	case !res.Running:
		if *res.ExitCode == 0 && shellOnlyPattern().MatchString(j.command) {
			res.note("Each call is a new shell, so this has no effect on later ones. " +
				"Pass cwd or env, or put it before the command with &&.")
		}
	case res.hasLeftoverChild:
		res.note("The shell has exited with code %d, but something that it started still holds the output, "+
			"and is now a job. %s It ends with this server; to outlive that, it must redirect both outputs, "+
			"as in: cmd >log 2>&1 &", *res.ExitCode, follow)
	case j.interactive:
	case j.Timeout == 0 || res.ExitCode != nil:
		res.note("The command is still running, as a job with no timeout. %s", follow)
	default:
		res.note("The command is still running, as a job with %.0f s of its timeout left. %s",
			float64(j.Timeout)-j.age().Seconds(), follow)
	}
}
