package main

import (
	"context"
	"slices"
	"strings"
	"time"
)

// This file makes a result of what one read took. It decides how much of each
// stream is shown, and in which style, and says what was left out.

const (
	// maxBinary is enough of binary data to tell its format.
	maxBinary = 512
	// choosingTime is how long the search for a cause may make a result late.
	choosingTime = 700 * time.Millisecond
)

// The sizes of a brief reply's output, when the caller sets no limit.
const (
	briefWhole     = 8 << 10  // any output comes whole up to this, and a failure is cut to it
	briefLog       = 3 << 10  // a passing log is cut to this
	briefDataWhole = 24 << 10 // data comes whole up to this, which no known client spoils
	briefData      = 16 << 10 // and is otherwise cut to this
)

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
	// earlierReads is how many reads of the same output came before.
	earlierReads int64
	// printed is how many bytes of stdout have already gone out, in a stream.
	printed int64
	// awaited is the line that the read has waited for, if any. A note quotes it if it is cut out.
	awaited []byte

	excerpters [2]*excerpter // made when first needed, since that reads the whole text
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

// cut returns the result with at most limit bytes of text. It can be called
// again with another limit. Once ctx has ended, it looks less hard for a cause.
func (r *readout) cut(ctx context.Context, limit int) result {
	if r.failed() {
		return r.cutInStyle(ctx, limit, byCause)
	}
	return r.cutInStyle(ctx, limit, byPosition)
}

// cutBriefly is cut for a brief reply with no limit. What the text is decides its size.
func (r *readout) cutBriefly(ctx context.Context) result {
	size := r.sizes()[stdout]
	switch {
	case size <= briefWhole, readsOnPurpose(r.command):
	case r.failed():
		return r.cutInStyle(ctx, briefWhole, byCauseBriefly)
	case !looksLikeLog(r.texts[stdout]):
	case r.excerpter(ctx, stdout, byVerdict).foundFailure():
		return r.cutInStyle(ctx, briefWhole, byCauseBriefly)
	default:
		return r.cutInStyle(ctx, briefLog, byVerdict)
	}
	if size <= briefDataWhole {
		return r.cutInStyle(ctx, briefDataWhole, byPosition)
	}
	return r.cutInStyle(ctx, briefData, byPosition)
}

// cutInStyle is cut, for a style that is already chosen.
func (r *readout) cutInStyle(ctx context.Context, limit int, how style) result {
	res := r.result
	res.Notes = slices.Clone(res.Notes)
	share := shares(r.sizes(), limit)
	shown := [2]excerpt{r.show(ctx, stdout, share[stdout], how), r.show(ctx, stderr, share[stderr], how)}
	// After a failure an excerpt may be much shorter than its share, and the other
	// stream can use the rest.
	for s := range stderr + 1 {
		spare := limit - len(shown[stderr-s].text)
		if how == byCause && r.isCut(s, share[s]) && spare > share[s] {
			shown[s] = r.show(ctx, s, spare, how)
			share[s] = spare
		}
	}
	res.Stdout = shown[stdout].text
	res.Stderr = shown[stderr].text
	files := [2]*string{&res.StdoutFile, &res.StderrFile}
	for s := range stderr + 1 {
		if r.binary[s] {
			noteBinary(&res, r.nameOf(s))
		} else if r.isCut(s, share[s]) {
			*files[s] = r.explainCut(&res, s, shown[s])
		}
	}
	line := string(r.awaited)
	if res.Truncated && !strings.Contains(res.Stdout, line) && !strings.Contains(res.Stderr, line) {
		res.note("The awaited text came, in a line that is not shown: %s", line)
	}
	return res
}

func (r *readout) isCut(s stream, share int) bool {
	return !r.binary[s] && r.texts[s].size > int64(share)
}

// show returns at most share bytes of a stream.
func (r *readout) show(ctx context.Context, s stream, share int, how style) excerpt {
	text := r.texts[s]
	switch {
	case r.binary[s]:
		return excerpt{text: string(text.beginning(min(share, maxBinary)))}
	case !r.isCut(s, share):
		return excerpt{text: text.String()}
	case share < minExcerpt && r.isOneText: // leave room to end the line
		return excerpt{text: string(text.beginning(max(0, share-1)))}
	case share < minExcerpt:
		return excerpt{text: string(text.beginning(share))}
	}
	return r.excerpter(ctx, s, how).cut(share, r.printed)
}

// excerpter returns the one for a stream and a style. But a diff or source code
// that states no failure is cut by position, even if its command has failed.
func (r *readout) excerpter(ctx context.Context, s stream, how style) *excerpter {
	if e := r.excerpters[s]; e == nil || e.style != how {
		r.excerpters[s] = newExcerpter(ctx, r.texts[s], how)
	}
	seeksCause := how == byCause || how == byCauseBriefly
	if seeksCause && !r.excerpters[s].foundFailure() && looksLikeDocument(r.texts[s]) {
		return newExcerpter(ctx, r.texts[s], byPosition)
	}
	return r.excerpters[s]
}

// nameOf returns what a note calls a stream.
func (r *readout) nameOf(s stream) string {
	if r.isOneText {
		return "output"
	}
	return s.String()
}

func noteBinary(res *result, name string) {
	res.Truncated = true
	res.note("The %s is binary data, so only a little of it is shown; "+
		"redirect it to a file, or pipe it through od or base64.", name)
}

// explainCut saves a stream's whole text, and tells a result what its excerpt
// lacks. It returns the file's path as the shell would write it, or "".
func (r *readout) explainCut(res *result, s stream, shown excerpt) string {
	res.Truncated = true
	name := r.nameOf(s)
	switch {
	case shown.hiddenFailures == 0 || !r.failed():
	case shown.mayHideMore:
		res.note("The excerpt of %s had no room for at least %d more distinct lines that report a failure.",
			name, shown.hiddenFailures)
	default:
		res.note("The excerpt of %s had no room for %d of the distinct lines that report a failure.",
			name, shown.hiddenFailures)
	}
	if shown.hidesRepeats {
		res.note("Of a long run of identical lines in %s, only the first few are shown.", name)
	}
	path, saved, err := r.texts[s].save()
	path = r.shell.pathInShell(path)
	switch {
	case path == "":
		res.note("The whole %s could not be saved (%v); redirect the output to a file to keep it.",
			name, withoutPath(err))
	case err != nil:
		res.note("Only the first %d bytes of the %s were saved (%v); redirect the output to a file to keep it all.",
			saved, name, err)
		if r.namesFiles {
			res.note("The saved part is in %s", path)
		}
	case r.namesFiles:
		res.note("The whole %s is in %s", name, path)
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
