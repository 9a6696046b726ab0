package main

import (
	"bytes"
	"fmt"
	"io"
	"strings"
)

// This file has the stream format: labelled lines, and the notes and the trailer
// that follow them there and in a brief reply.

// maxUnfinishedLine is how much of a line a transcript holds back until its
// newline, so that the other stream cannot break into it.
const maxUnfinishedLine = 64 << 10

var labels = [2]string{"[stdout] ", "[stderr] "}

// A transcript is a stage that makes one text of both streams: labelled lines,
// in order of arrival. It is not safe for concurrent use.
type transcript struct {
	next       io.Writer
	unfinished [2][]byte // each stream's last line, until its newline
	last       stream    // the stream whose text was labelled last
	midLine    bool      // that text did not end its line
	lines      []byte    // what is about to be passed on
}

// write takes text from one stream, and passes on the lines that it finishes.
func (t *transcript) write(s stream, text []byte) {
	end := lineStart(text)
	if len(t.unfinished[s])+len(text)-end > maxUnfinishedLine {
		end = len(text)
	}
	if end > 0 {
		t.labelUnfinished(s)
		t.label(s, text[:end])
		t.send()
	}
	t.unfinished[s] = append(t.unfinished[s], text[end:]...)
}

// flush ends the last lines, and passes them on.
func (t *transcript) flush() {
	for _, s := range []stream{t.last, stderr - t.last} {
		t.labelUnfinished(s)
		t.endLine()
	}
	t.send()
}

func (t *transcript) labelUnfinished(s stream) {
	t.label(s, t.unfinished[s])
	t.unfinished[s] = t.unfinished[s][:0]
}

// label adds text to the lines, with a label at the start of each.
func (t *transcript) label(s stream, text []byte) {
	for line := range bytes.Lines(text) {
		if t.last != s {
			t.endLine()
		}
		if !t.midLine {
			t.lines = append(t.lines, labels[s]...)
		}
		t.lines = append(t.lines, line...)
		t.midLine = line[len(line)-1] != '\n'
		t.last = s
	}
}

func (t *transcript) endLine() {
	if t.midLine {
		t.lines = append(t.lines, '\n')
		t.midLine = false
	}
}

func (t *transcript) send() {
	t.next.Write(t.lines)
	t.lines = t.lines[:0]
}

// A liveStart prints the first lines of a transcript as they come, up to a limit.
type liveStart struct {
	out     io.Writer
	limit   int
	printed int
	isOver  bool // a line did not fit
}

func (w *liveStart) Write(lines []byte) (int, error) {
	if w.isOver {
		return len(lines), nil
	}
	room := w.limit - w.printed
	shown := clip(lines, room)
	w.isOver = len(shown) < len(lines)
	// Only a first line is worth showing in part.
	if end := lineStart(shown); w.isOver && (w.printed+end > 0 || room <= len(labels[0])) {
		shown = shown[:end]
	}
	w.out.Write(shown)
	w.printed += len(shown)
	return len(lines), nil
}

// withNotes returns a result's one text, and then its notes.
func withNotes(res result) string {
	text := res.Stdout
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	for _, note := range res.Notes {
		text += "[note] " + strings.ReplaceAll(note, "\n", " ") + "\n"
	}
	return text
}

// withTrailer returns a result in the stream format or the brief one: its one
// text, the notes and the trailer.
func withTrailer(res result) string {
	state := "running"
	if !res.Running {
		state = fmt.Sprint("exit_code: ", *res.ExitCode)
	}
	if res.JobID != "" {
		state += " | job_id: " + res.JobID
	}
	return fmt.Sprintf("%s--- %s | duration: %dms | shell: %s ---\n", withNotes(res), state, res.DurationMS, res.Shell)
}
