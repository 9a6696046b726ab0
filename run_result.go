package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// This file turns the text of one read into a result. It decides how much of each stream is shown,
// adds notes on what was left out, and prints results in the plain-text formats.

// A result is the state of a command, and its output since the last result.
type result struct {
	ExitCode   *int     `json:"exit_code"` // nil until the shell exits
	Stdout     string   `json:"stdout"`
	Stderr     string   `json:"stderr"`
	DurationMS int64    `json:"duration_ms"`
	Shell      string   `json:"shell"`
	Truncated  bool     `json:"truncated"`
	TimedOut   bool     `json:"timed_out,omitempty"`
	Signal     string   `json:"signal,omitempty"`
	StdoutFile string   `json:"stdout_file,omitempty"`
	StderrFile string   `json:"stderr_file,omitempty"`
	JobID      string   `json:"job_id,omitempty"`
	Running    bool     `json:"running,omitempty"`
	Notes      []string `json:"notes,omitempty"`

	stopped          error // why we stopped the command, or nil
	hasLeftoverChild bool  // the command is running only because a child of the shell has the output pipes open
	// fileNotes are notes that give the paths of the saved files. Only the plain-text formats use
	// them, since JSON has StdoutFile and StderrFile.
	fileNotes []string
}

func (r *result) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// textNotes returns the notes for a format that is plain text.
func (r result) textNotes() []string {
	return slices.Concat(r.Notes, r.fileNotes)
}

// withNotes returns stdout, and then the notes.
func (r result) withNotes() string {
	text := r.Stdout
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	for _, note := range r.textNotes() {
		text += "[note] " + strings.ReplaceAll(note, "\n", " ") + "\n"
	}
	return text
}

// state returns "running", or the exit code in the form "exit_code: 0".
func (r result) state() string {
	if r.Running {
		return "running"
	}
	return fmt.Sprint("exit_code: ", *r.ExitCode)
}

// withTrailer returns the result in the stream format or the brief format: stdout, the notes, and a
// trailer line such as "--- exit_code: 0 | duration: 5ms | shell: bash ---".
func (r result) withTrailer() string {
	state := r.state()
	if r.JobID != "" {
		state += " | job_id: " + r.JobID
	}
	return fmt.Sprintf("%s--- %s | duration: %dms | shell: %s ---\n", r.withNotes(), state, r.DurationMS, r.Shell)
}

// errStopRequested is the reason for a stop that the caller asked for. Such a stop is not a failure.
var errStopRequested = errors.New("the caller asked for it")

// ending returns how the command ended, as far as that matters to an excerpt.
func (r result) ending() ending {
	switch {
	case r.ExitCode == nil, *r.ExitCode == 0, r.stopped == errStopRequested:
		return noFailure
	case r.stopped != nil:
		return interrupted
	}
	return failed
}

// maxBinary is how many bytes of binary data are shown: enough to recognize the format.
const maxBinary = 512

// A reading is the whole text that one read took from an output, before any limit is applied.
// Results in every format are made from it. It is not safe for concurrent use, and must be closed.
type reading struct {
	result            // the command's state and notes, without text
	snapshot snapshot // the same text, in the form that can be searched
	spools   [3]*spool
	isBinary [2]bool
	// These two describe the streams that are not binary.
	hasInvalidBytes, hasCRLF bool

	masked    []secret   // the secrets that have been masked
	selection *selection // nil unless a terminal's alternate screen is shown
	fault     error      // set if a cleaner has panicked

	// The remaining fields describe the text for cut and for notes. They may be left unset.
	shell       shell
	charset     string   // the charset of the locale, unless that is UTF-8
	commands    []string // the command lines that produced the text
	isJoined    bool     // stdout has the lines of both streams
	labelLength int      // the length of the label on each line
	printed     int64    // how many bytes of stdout have already been printed live
}

// asTranscript returns a copy of r that has the transcript in place of stdout, and no stderr. The
// copy shares r's spool, so close only r.
func (r reading) asTranscript() reading {
	r.spools = [3]*spool{r.spools[transcript], new(spool)}
	r.isBinary[stdout] = r.isBinary[stdout] || r.isBinary[stderr]
	r.isJoined = true
	r.labelLength = len(labels[stdout])
	return r
}

// notesOnText returns the notes on what cleaning has changed in the text.
func (r *reading) notesOnText() (notes []string) {
	if r.fault != nil {
		notes = append(notes, fmt.Sprintf(stoppedNote, r.fault))
	}
	if r.masked != nil {
		notes = append(notes, describeMasked(r.masked))
	}
	if r.hasInvalidBytes {
		notes = append(notes, `Bytes that are not UTF-8 are shown as \xNN. If you know their encoding, pipe the output `+
			"through iconv, as in: iconv -f "+cmp.Or(r.charset, "GBK")+" -t UTF-8")
	}
	return notes
}

const stoppedNote = "The command was stopped because %v."

// size returns how many bytes of a stream would be shown without a limit.
func (r *reading) size(s stream) int64 {
	if r.isBinary[s] {
		return min(r.spools[s].size, maxBinary)
	}
	return r.spools[s].size
}

// cut returns the result with at most limit bytes of text. It can be called again with another limit.
func (r *reading) cut(limit int) result {
	res := r.result
	res.Notes = slices.Clone(res.Notes)
	share := shares([2]int64{r.size(stdout), r.size(stderr)}, limit)
	var texts [2]string
	var shown [2]excerpt
	for s := range stderr + 1 {
		texts[s], shown[s] = r.show(s, r.within(share[s]))
	}
	// After a failure an excerpt may be much shorter than its share, and the other stream can use the rest.
	for s := range stderr + 1 {
		spare := limit - len(texts[stderr-s]) // stderr-s is the other stream
		if r.ending() != noFailure && r.size(s) > int64(share[s]) && spare > share[s] {
			texts[s], shown[s] = r.show(s, r.within(spare))
		}
	}
	res.Stdout = texts[stdout]
	res.Stderr = texts[stderr]
	res.StdoutFile = r.saveAndExplainCut(&res, stdout, shown[stdout])
	res.StderrFile = r.saveAndExplainCut(&res, stderr, shown[stderr])
	return res
}

// shares divides limit between two streams. Each stream may use half, and also whatever the other
// stream does not need. For example, with a limit of 100, streams of 500 and 10 bytes get 90 and
// 10.
func shares(wanted [2]int64, limit int) [2]int {
	total := int64(limit)
	first := min(wanted[0], max(total-total/2, total-wanted[1]))
	return [2]int{int(first), int(min(wanted[1], total-first))}
}

// within returns the options for an excerpt of at most limit bytes.
func (r *reading) within(limit int) excerptOptions {
	return excerptOptions{sizes: oneSize(int64(limit)), ending: r.ending(), printed: r.printed}
}

// cutBrief returns the result for a brief reply, which has all its text in stdout. Unless limit is
// noLimit, it takes the place of briefSizes.
func (r *reading) cutBrief(limit int) result {
	options := r.within(limit)
	options.omitRoutine = true
	if limit == noLimit {
		options.sizes = briefSizes
	}
	if r.size(stdout) > options.whole {
		if use := purposeOf(r.commands); use.reads {
			options = excerptOptions{sizes: oneSize(options.most), omitRoutine: use.runs}
		}
	}
	res := r.result
	res.Notes = slices.Clone(res.Notes)
	var shown excerpt
	res.Stdout, shown = r.show(stdout, options)
	res.StdoutFile = r.saveAndExplainCut(&res, stdout, shown)
	return res
}

// show returns the text of an excerpt of a stream, and the excerpt.
func (r *reading) show(s stream, options excerptOptions) (string, excerpt) {
	text := r.spools[s]
	limit := int(options.most)
	switch {
	case limit < minExcerpt: // too small for an excerpt, so show the beginning
		if r.isJoined && text.size > int64(limit) { // leave room for a final newline
			limit = max(0, limit-1)
		}
		start := clip(readSpan(text, span{0, minExcerpt}), limit)
		return string(start), excerpt{pieces: []span{{0, int64(len(start))}}}
	case r.isBinary[s]:
		options = excerptOptions{sizes: oneSize(min(options.most, maxBinary))}
	}
	return text.cut(options, r.labelLength)
}

// saveAndExplainCut saves a stream's whole text if it was cut, and adds notes to res on what is
// missing. It returns the file's path as the shell would write it, or "".
func (r *reading) saveAndExplainCut(res *result, s stream, shown excerpt) string {
	text := r.spools[s]
	if text.size == 0 || slices.Equal(shown.pieces, []span{{0, text.size}}) {
		return ""
	}
	res.Truncated = true
	name := s.String()
	if r.isJoined {
		name = "output"
	}
	switch {
	case r.isBinary[s]:
		res.note("The %s is binary data, so only a little of it is shown; "+
			"redirect it to a file, or pipe it through od or base64.", name)
	case shown.incomplete:
		res.note("The %s was too long to search all of it for the lines that matter.", name)
	case shown.onlyRoutine:
		res.note("Only routine lines were left out: passes, progress and repeats.")
	}
	switch {
	case shown.omittedFailures > 0:
		res.note("The excerpt of %s had no room for %d more failures.", name, shown.omittedFailures)
	case shown.omitsFailures:
		res.note("The excerpt of %s had no room for some other failures.", name)
	}
	if shown.omittedRepeats > 0 {
		res.note("%d more repeats of a warning or a skip were left out.", shown.omittedRepeats)
	}
	path, saved, err := text.save()
	path = r.shell.pathInShell(path)
	what := "The whole " + name
	switch {
	case path == "":
		res.note("%s could not be saved (%v); redirect the output to a file to keep it.", what, withoutPath(err))
		return ""
	case err != nil:
		res.note("Only the first %d bytes of the %s were saved (%v); redirect the output to a file to keep it all.",
			saved, name, err)
		what = "The saved part"
	case r.JobID != "":
		what += " of this read only"
	}
	if !r.isBinary[s] {
		what = "Read omitted lines from the saved file, rather than running anything again. " + what
	}
	res.fileNotes = append(res.fileNotes, what+" is in "+path)
	return path
}

// close closes the spools, and removes their files, except those whose path is in a result.
func (r *reading) close() {
	for _, text := range r.spools {
		text.close()
	}
}
