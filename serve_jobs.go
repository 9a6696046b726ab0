package main

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// This file has the table of jobs: the commands that are running, and those that ended recently.

const (
	// maxCommands keeps a runaway client from using up the machine's processes.
	maxCommands = 256
	// maxFinished is how many finished jobs stay readable.
	maxFinished = 64
	// maxJobsInNote is how many jobs a note describes. Further jobs are only counted.
	maxJobsInNote = 5
	// maxLabelCommand is how many bytes of a job's command a note quotes.
	maxLabelCommand = 40
)

// A job is a command in the server's table. Every command is added when it starts. It stays
// after the call that started it only if that call's reply gave the client the job's id.
type job struct {
	dialogue
	id string

	// The server's lock guards the remaining fields.
	calls          int  // how many calls have acquired it, and not yet released it
	idReturned     bool // the call that started it has returned its id to the client
	endWasReported bool // a reply has shown that it has ended
	// finalRead holds the job's last output, once a call has read it. It is kept until
	// no call holds the job, so that two calls can return it: see toolCall.sharesFinalRead.
	finalRead *reading
}

// preamblePattern matches the cd and export commands with which many commands begin.
var preamblePattern = lazyPattern(`^(\s*(cd|export)\s('[^']*'|"[^"]*"|[^'";&|\n])*(&&|;|\n))+`)

// label returns the job's id and the start of its command, without any leading cd or export.
// For "cd web && npm test" it returns a text such as "job-a8261c192760 (npm test)".
func (j *job) label() string {
	words := cmp.Or(oneLine(preamblePattern().ReplaceAllString(j.command, "")), oneLine(j.command))
	return fmt.Sprintf("%s (%s)", j.id, shorten(words, maxLabelCommand))
}

// latestLine returns the last unread line that is not blank. It returns "" if there is none, or if j is nil.
func (j *job) latestLine() string {
	if j == nil {
		return ""
	}
	now := j.output.snapshot(allRows)
	text := bytes.TrimRight(now.texts[now.latest].tail(maxReturnedLine), " \t\r\n")
	return string(clip(bytes.ToValidUTF8(text[lastLineStart(text):], nil), maxQuote))
}

// A jobTable holds every running command and the most recently finished jobs. The server's lock guards it.
type jobTable struct {
	list        []*job // oldest first
	evictedEnds int    // how many jobs were evicted before a reply had reported their end
}

// acquire returns the job with the given id. The job stays in the table until it is released.
func (t *jobTable) acquire(id string) (*job, error) {
	t.evict()
	var known []string
	for _, j := range t.list {
		if j.id == normalize(id) {
			j.calls++
			return j, nil
		}
		known = append(known, j.id)
	}
	if known == nil {
		return nil, fmt.Errorf("unknown job_id %.80q: there are no jobs; "+
			"start one with run_command and background: true", id)
	}
	return nil, fmt.Errorf("unknown job_id %.80q; use one of these, which list_jobs describes: %s",
		id, strings.Join(known, ", "))
}

// release undoes acquire. It may be called with nil.
func (t *jobTable) release(j *job) {
	if j == nil {
		return
	}
	j.calls--
	if j.calls == 0 && j.finalRead != nil {
		j.finalRead.close()
		j.finalRead = nil
	}
	t.evict()
}

// evict removes finished jobs from the table. It keeps any job that a call holds, and
// the maxFinished most recently finished jobs whose ids the client was given.
func (t *jobTable) evict() {
	finished := slices.DeleteFunc(slices.Clone(t.list), func(j *job) bool { return !isClosed(j.done) })
	slices.SortFunc(finished, func(a, b *job) int { return b.endedAt.Compare(a.endedAt) })
	later := 0 // how many jobs that the client knows of ended after j
	for _, j := range finished {
		if j.calls == 0 && (!j.idReturned || later >= maxFinished) {
			if j.idReturned && !j.endWasReported {
				t.evictedEnds++
			}
			j.output.close()
			t.list = slices.DeleteFunc(t.list, func(other *job) bool { return other == j })
		}
		if j.idReturned {
			later++
		}
	}
}

// reportEnds returns a note that lists the jobs that have ended without any reply saying so, or "".
// It skips a job that a call holds, since that call will report the end. A listed job
// that has no unread output is marked as read to its end.
func (t *jobTable) reportEnds() string {
	var sentences []string
	for _, j := range t.list {
		if !j.idReturned || j.endWasReported || j.calls > 0 || !isClosed(j.done) {
			continue
		}
		j.endWasReported = true
		sentence := j.label() + " has ended"
		if !isClosed(j.continuesInChild) { // the exit code of a child in the background is never known
			sentence += fmt.Sprint(" with exit code ", *j.status().ExitCode)
		}
		if j.output.hasUnreadText() {
			sentence += "; read_job has its output"
		} else {
			j.output.close()
		}
		sentences = append(sentences, sentence+".")
	}
	evicted := t.evictedEnds
	t.evictedEnds = 0
	return joinWithCount(sentences, evicted, "%d more jobs have ended.")
}

// joinWithCount joins the first maxJobsInNote sentences, and uses format to append how many were left out,
// if any. others is added to that count, for items that have no sentence.
func joinWithCount(sentences []string, others int, format string) string {
	shown := sentences[:min(len(sentences), maxJobsInNote)]
	if more := others + len(sentences) - len(shown); more > 0 {
		shown = append(shown, fmt.Sprintf(format, more))
	}
	return strings.Join(shown, " ")
}

// acquireEnded acquires a job that has ended, has not been read to its end, and is not held by
// another call. Of several, it picks the job that ended first. If there is none, it returns the jobs
// that may qualify later, including any command whose run_command has not yet replied.
func (t *jobTable) acquireEnded() (ended *job, running []*job) {
	t.evict()
	for _, j := range t.list {
		switch {
		case j.output.wasReadToEnd():
		case !j.idReturned, !isClosed(j.done), j.calls > 0:
			running = append(running, j)
		case ended == nil || j.endedAt.Before(ended.endedAt):
			ended = j
		}
	}
	if ended == nil {
		return nil, running
	}
	ended.calls++
	return ended, nil
}
