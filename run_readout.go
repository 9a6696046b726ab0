package main

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// This file makes a result of what one read took. It decides how much of each
// stream is shown, and says what was left out.

// maxBinary is enough of binary data to tell its format.
const maxBinary = 512

// A readout is what one read took from an output: the whole text, before any
// limit is applied. It belongs to one goroutine, which must close it.
type readout struct {
	result // the command's state and notes, without text
	texts  [2]*spool
	binary [2]bool
	shell  shell

	isOneText  bool   // stdout has the lines of both streams
	isLabelled bool   // as a transcript
	namesFiles bool   // the result is printed as text, so a note must name any file
	command    string // as in outputOptions
	lastInput  string // as in output
	// earlierReads is how many reads of the same output came before.
	earlierReads int64
	// printed is how many bytes of stdout have already gone out, in a stream.
	printed int64
	// awaited is the line that the read has waited for, if any. A note quotes it if it is cut out.
	awaited []byte
}

// sizes returns how many bytes each stream would show without a limit.
func (r *readout) sizes() (sizes [2]int64) {
	for s, text := range r.texts {
		sizes[s] = text.size
		if r.binary[s] {
			sizes[s] = min(text.size, maxBinary)
		}
	}
	return sizes
}

func (r *readout) failed() bool {
	return r.ExitCode != nil && *r.ExitCode != 0
}

// ending returns how the command ended, as far as that matters to an excerpt.
func (r *readout) ending() ending {
	switch {
	case !r.failed(), errors.As(r.stopped, new(requestedStop)):
		return noFailure
	case r.stopped != nil:
		return interrupted
	}
	return failed
}

// cut returns the result with at most limit bytes of text, or with the sizes of
// a brief reply if limit is 0. It can be called again with another limit.
func (r *readout) cut(limit int) result {
	res := r.result
	res.Notes = slices.Clone(res.Notes)
	share := shares(r.sizes(), limit)
	var texts [2]string
	var shown [2]excerpt
	for s := range stderr + 1 {
		texts[s], shown[s] = r.show(s, share[s], limit)
	}
	// After a failure an excerpt may be much shorter than its share, and the other stream can use the rest.
	for s := range stderr + 1 {
		spare := limit - len(texts[stderr-s])
		if r.ending() != noFailure && r.sizes()[s] > int64(share[s]) && spare > share[s] {
			texts[s], shown[s] = r.show(s, spare, limit)
		}
	}
	res.Stdout = texts[stdout]
	res.Stderr = texts[stderr]
	res.StdoutFile = r.explainCut(&res, stdout, shown[stdout])
	res.StderrFile = r.explainCut(&res, stderr, shown[stderr])
	line := string(r.awaited)
	if res.Truncated && !strings.Contains(res.Stdout, line) && !strings.Contains(res.Stderr, line) {
		res.note("The awaited text came, in a line that is not shown: %s", line)
	}
	return res
}

// show returns at most share bytes of a stream. limit is as in cut.
func (r *readout) show(s stream, share, limit int) (string, excerpt) {
	text := r.texts[s]
	options := excerptOptions{limit: int64(share), ending: r.ending(), printed: r.printed}
	switch {
	case limit == 0 && r.binary[s]:
		options = excerptOptions{limit: maxBinary}
	case limit == 0:
		options.keepRoutine = text.size > briefSmall && (hasReader(r.command) || hasReader(r.lastInput))
	case share < minExcerpt:
		if r.isOneText && text.size > int64(share) { // leave room to end the line
			share = max(0, share-1)
		}
		start := clip(readSpan(text, span{0, minExcerpt}), share)
		return string(start), excerpt{pieces: []span{{0, int64(len(start))}}}
	case r.binary[s]:
		options = excerptOptions{limit: int64(min(share, maxBinary))}
	}
	margin := 0
	if r.isLabelled {
		margin = len(labels[stdout])
	}
	return text.cut(options, margin)
}

var (
	// quotedText matches what a shell takes literally. Its group is the option of a shell that runs that text.
	quotedText = lazyPattern(`(?s)(\s-[a-z]*c\s+|\s-Command\s+)?('[^']*'|"(\\.|[^"\\])*")|\\\W|(^|\s)#[^\n]*`)
	// readerCommand matches a simple command that prints what its caller wants to read.
	readerCommand = lazyPattern(`(?i)^\s*(([a-z_]\w*=\S*|-\S+|\d\S*|!|do|then|else|if|while|time|command|exec|env|sudo|timeout|xargs)\s+)*` +
		`(\S*/|\\)?([zb]?cat|[xb]z?cat|tac|nl|bat|g?sed|[gm]?awk|head|tail|less|more|[zef]?grep|rg|ag|jq|yq|cut|sort|uniq|column|diff|man|` +
		`journalctl|dmesg|type|findstr|get-content|gc|select-string|sls|select-object|` +
		`git(\s+(-[cC]\s+\S+|--\S+))*\s+(stash\s+)?(diff|show|log|blame|grep)|(docker|podman|kubectl)(\s+\S+){0,3}?\s+logs|gh\s.*--log\S*)` +
		`(\.exe)?(\s|<|$)`)
	// writesFile matches a simple command whose output goes to a file.
	writesFile = lazyPattern(`(^|[^2>])>`, `sed\s(.*\s)?(-[a-zA-Z]*i|--in-place)`)
)

// hasReader reports whether any command in a command line prints something that
// was asked for, as cat and git diff do. Routine lines are then data, and must stay.
func hasReader(line string) bool {
	line = quotedText().ReplaceAllStringFunc(line, func(quoted string) string {
		if parts := quotedText().FindStringSubmatch(quoted); parts[1] != "" {
			return ";" + parts[2][1:len(parts[2])-1] + ";"
		}
		return "-" // as a word, this counts for nothing
	})
	line = strings.NewReplacer(">&", " ", "&>", ">", "-exec ", ";").Replace(line)
	commands := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(";&|(){}`\r\n", r) })
	return slices.ContainsFunc(commands, func(command string) bool {
		return readerCommand().MatchString(command) && !writesFile().MatchString(command)
	})
}

// withoutQuoted returns a command with a blank in place of each quoted or escaped part.
func withoutQuoted(command string) string {
	return regexp.MustCompile(`(?s)\\.|'[^']*'|"(\\.|[^"\\])*"`).ReplaceAllString(command, " ")
}

// nameOf returns what a note calls a stream.
func (r *readout) nameOf(s stream) string {
	if r.isOneText {
		return "output"
	}
	return s.String()
}

// explainCut saves a stream's whole text if it was cut, and tells a result what is
// missing. It returns the file's path as the shell would write it, or "".
func (r *readout) explainCut(res *result, s stream, shown excerpt) string {
	if r.texts[s].size == 0 || slices.Equal(shown.pieces, []span{{0, r.texts[s].size}}) {
		return ""
	}
	res.Truncated = true
	name := r.nameOf(s)
	switch {
	case r.binary[s]:
		res.note("The %s is binary data, so only a little of it is shown; "+
			"redirect it to a file, or pipe it through od or base64.", name)
	case shown.incomplete:
		res.note("The %s was too long to search all of it for the lines that matter.", name)
	case shown.onlyRoutine:
		res.note("Only routine lines were left out: passes, progress and repeats.")
	}
	if shown.omittedFailures > 0 {
		res.note("The excerpt of %s had no room for %d more lines that report a failure.", name, shown.omittedFailures)
	}
	if shown.omittedRepeats > 0 {
		res.note("%d more repeats of a warning or a skip were left out.", shown.omittedRepeats)
	}
	path, saved, err := r.texts[s].save()
	path = r.shell.pathInShell(path)
	what := "The whole " + name
	if r.JobID != "" {
		what += " of this read only"
	}
	switch {
	case path == "":
		res.note("The whole %s could not be saved (%v); redirect the output to a file to keep it.", name, withoutPath(err))
		return ""
	case err != nil:
		res.note("Only the first %d bytes of the %s were saved (%v); redirect the output to a file to keep it all.",
			saved, name, err)
		what = "The saved part"
	}
	if r.namesFiles {
		res.note("For more, set truncate_bytes. %s is in %s", what, path)
	}
	return path
}

// close removes the files that no result has named.
func (r *readout) close() {
	for _, text := range r.texts {
		text.close()
	}
}

// shareTexts makes r use other's texts where they are the same as its own, so
// that a text is saved once. Close neither until both have been cut.
func (r *readout) shareTexts(other *readout) {
	for s, text := range r.texts {
		if shared := other.texts[s]; text != shared && text.equals(shared) {
			text.close()
			r.texts[s] = shared
		}
	}
}

// shares divides limit: each stream is entitled to half, and what one leaves
// goes to the other.
func shares(wanted [2]int64, limit int) [2]int {
	total := int64(limit)
	first := min(wanted[0], max(total-total/2, total-wanted[1]))
	return [2]int{int(first), int(min(wanted[1], total-first))}
}
