package main

import (
	"bytes"
	"fmt"
	"io"
	"strings"
)

// maxHeldLine is how much of a line waits for its newline, so that the other
// stream cannot break into it.
const maxHeldLine = 64 << 10

var labels = [2]string{"[stdout] ", "[stderr] "}

func withoutLabel(line []byte) []byte {
	for _, label := range labels {
		if rest, ok := bytes.CutPrefix(line, []byte(label)); ok {
			return rest
		}
	}
	return line
}

// A transcript prints both streams as labelled lines, in order of arrival.
type transcript struct {
	out      io.Writer
	follower io.Writer // gets every line whatever the limit; may be nil

	held    [2][]byte // each stream's unfinished line
	open    bool      // a line of the stream last is printed in part
	last    stream
	scratch []byte

	// With a limit, only the beginning goes out live.
	limit int
	whole *capture
	live  int
}

// newTranscript returns one that prints at most limit bytes, or all with 0.
func newTranscript(out io.Writer, files *store, limit int) *transcript {
	return &transcript{out: out, limit: limit, whole: newCapture(files, limit)}
}

func (t *transcript) adjust(how *cleanOptions) { how.live = true }

func (t *transcript) keep(s stream, text []byte) {
	end := lineStart(text)
	if len(t.held[s])+len(text)-end > maxHeldLine {
		end = len(text)
	}
	if end > 0 {
		t.print(t.label(t.label(t.scratch[:0], s, t.held[s]), s, text[:end]))
		t.held[s] = t.held[s][:0]
	}
	t.held[s] = append(t.held[s], text[end:]...)
}

// label appends text to lines, with a label at the start of each.
func (t *transcript) label(lines []byte, s stream, text []byte) []byte {
	for line := range bytes.Lines(text) {
		if t.open && t.last != s {
			lines, t.open = append(lines, '\n'), false
		}
		if !t.open {
			lines = append(lines, labels[s]...)
		}
		lines = append(lines, line...)
		t.open, t.last = line[len(line)-1] != '\n', s
	}
	t.scratch = lines
	return lines
}

func (t *transcript) print(lines []byte) {
	if t.follower != nil {
		t.follower.Write(lines)
	}
	if t.limit == 0 {
		t.out.Write(lines)
		return
	}
	if room := t.limit/3 - t.live; int64(t.live) == t.whole.size {
		shown := clip(lines, room)
		if end := lineStart(shown); len(shown) < len(lines) && (t.live+end > 0 || room <= len(labels[0])) {
			shown = shown[:end] // only a first line is worth showing in part
		}
		t.out.Write(shown)
		t.live += len(shown)
	}
	t.whole.Write(lines)
}

func (t *transcript) take(res *result, _ int, from origin) keeper {
	lines := t.scratch[:0]
	for _, s := range []stream{t.last, stderr - t.last} {
		if lines = t.label(lines, s, t.held[s]); t.open {
			lines, t.open = append(lines, '\n'), false
		}
	}
	t.print(lines)
	if t.whole.size > int64(t.limit) {
		t.printCut(res, from.shell)
	} else {
		t.out.Write(t.whole.head()[t.live:])
	}
	return newJobCollector(t.whole.files, t.limit)
}

// printCut prints what follows the live beginning of a transcript that is too long.
func (t *transcript) printCut(res *result, sh shell) {
	head := t.whole.head()
	var e excerpt
	if t.limit < minCutShare {
		e = t.whole.excerpt(clip(head, t.limit-len("\n")), 0)
	} else {
		e = t.whole.excerpt(head[:t.live], t.limit-t.live-t.whole.longestMarker()-len(labels[0]))
	}
	var label string
	if e.midLine && len(e.tail) > 0 {
		// Every line needs its label: leave out a part of a line, unless it is the last.
		if rest := e.tail[bytes.IndexByte(e.tail, '\n')+1:]; len(rest) > 0 {
			e = t.whole.excerpt(e.head, len(rest))
		} else {
			label = labels[t.last]
		}
	}
	text := string(e.head) + e.marker() + label + string(e.tail)
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	io.WriteString(t.out, text[t.live:])
	if path := t.whole.explain(res, e, "output", sh); path != "" {
		res.note("The uncut output is in %s", path)
	}
}

// streamEnding returns what follows a transcript's lines: the notes and the trailer.
func streamEnding(res result) string {
	var text strings.Builder
	for _, note := range res.Notes {
		fmt.Fprintf(&text, "[note] %s\n", note)
	}
	state := "running | job_id: " + res.JobID
	if !res.Running {
		state = fmt.Sprint("exit_code: ", *res.ExitCode)
	}
	fmt.Fprintf(&text, "--- %s | duration: %dms | shell: %s ---\n", state, res.DurationMS, res.Shell)
	return text.String()
}
