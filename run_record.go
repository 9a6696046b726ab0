package main

import (
	"bytes"
	"cmp"
	"io"
)

// A keeper is the last stage for a command's text: it prints it, or holds it for a result.
type keeper interface {
	// adjust says how it wants the text cleaned.
	adjust(*cleanOptions)
	keep(s stream, text []byte)
	// take moves what it holds into a result, and returns the keeper of what
	// comes later. A limit of 0 leaves it its own.
	take(res *result, limit int, from origin) keeper
}

// origin is what a keeper may need to know of the text's source.
type origin struct {
	shell  shell
	binary [2]bool
}

// A recorder cleans both of a command's streams for one keeper.
type recorder struct {
	keeper   keeper
	cleaners [2]*cleaner
	shell    shell

	latest     stream // the one that was written last
	latestLine []byte // the last that reached the keeper
	fresh      bool   // something was written since the last take
	over       bool   // all was taken after the end

	// Each of these notes is given once.
	mentionReturns, mentionUndecoded bool
}

func newRecorder(k keeper, how cleanOptions, sh shell) *recorder {
	// Terminals and Windows programs end every line with CRLF; there it is not data.
	r := &recorder{keeper: k, shell: sh, mentionReturns: sh.posix() && !how.terminal, mentionUndecoded: true}
	k.adjust(&how)
	for s := range r.cleaners {
		r.cleaners[s] = newCleaner(inlet{r, stream(s)}, how)
	}
	return r
}

func (r *recorder) write(s stream, data []byte) {
	r.latest, r.fresh = s, true
	r.cleaners[s].Write(data)
}

// An inlet leads one stream's text to whichever keeper a recorder has now.
type inlet struct {
	*recorder
	stream stream
}

func (in inlet) Write(text []byte) (int, error) {
	if line := lastLine(text); len(line) > 0 {
		in.latestLine = append(in.latestLine[:0], line...)
	}
	in.keeper.keep(in.stream, text)
	return len(text), nil
}

// lastLine returns the start of the last line that is not blank.
func lastLine(text []byte) []byte {
	text = bytes.TrimRight(text, " \t\r\n")
	return clip(text[bytes.LastIndexByte(text, '\n')+1:], maxQuote)
}

// currentLine returns the line that a person would be watching.
func (j *job) currentLine() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	r := j.recorders[0]
	return cmp.Or(string(lastLine(r.cleaners[r.latest].pending())), string(r.latestLine))
}

func (r *recorder) take(res *result, limit int) {
	if r.over {
		return
	}
	r.fresh, r.over = false, !res.Running
	from := origin{shell: r.shell}
	var returns, undecoded bool
	for s, c := range r.cleaners {
		if r.over {
			c.end()
		} else {
			c.flush()
		}
		c.screen.live = false // only a first result can be a stream
		seen := c.takeStats()
		if from.binary[s] = seen.binary(); !from.binary[s] {
			returns, undecoded = returns || seen.returns, undecoded || seen.undecoded > 0
		}
	}
	r.keeper = r.keeper.take(res, limit, from)
	if returns && r.mentionReturns {
		r.mentionReturns = false
		res.note("Carriage returns were applied as a terminal would; with strip_ansi off they are shown.")
	}
	if undecoded && r.mentionUndecoded {
		r.mentionUndecoded = false
		res.note(`Bytes that are not UTF-8 are shown as \xNN. If you know their encoding, pipe the output through iconv, as in: iconv -f GBK -t UTF-8`)
	}
}

// A passer prints each stream as it comes, without a limit.
type passer [2]io.Writer

func (p passer) adjust(how *cleanOptions)         { how.untouched = !how.strip }
func (p passer) keep(s stream, text []byte)       { p[s].Write(text) }
func (p passer) take(*result, int, origin) keeper { return p }

const (
	// maxBinary is enough of binary data to tell its format.
	maxBinary = 512
	// maxReply is the most that a tool call can ask for; even as escaped JSON,
	// twice over, it stays under the 10 MiB that clients accept.
	maxReply = 512 << 10
)

// A collector holds both streams for a result of limit bytes.
type collector struct {
	limit    int
	asText   bool // the result will be printed as it is, not as JSON
	captures [2]*capture
}

func newCollector(files *store, limit int) *collector {
	return &collector{limit: limit, captures: [2]*capture{newCapture(files, limit), newCapture(files, limit)}}
}

// newJobCollector returns the keeper for a job's next read, which may ask for any limit.
func newJobCollector(files *store, limit int) *collector {
	c := newCollector(files, maxReply)
	c.limit = limit
	return c
}

func (c *collector) adjust(how *cleanOptions)   { how.untouched = c.asText && !how.strip }
func (c *collector) keep(s stream, text []byte) { c.captures[s].Write(text) }

func (c *collector) take(res *result, limit int, from origin) keeper {
	if c.asText {
		from.binary = [2]bool{}
	}
	var wanted [2]int64
	for s, kept := range c.captures {
		if wanted[s] = kept.size; from.binary[s] {
			wanted[s] = min(kept.size, maxBinary)
		}
	}
	texts, files := [2]*string{&res.Stdout, &res.Stderr}, [2]*string{&res.StdoutFile, &res.StderrFile}
	for i, share := range shares(wanted, cmp.Or(limit, c.limit)) {
		s, kept := stream(i), c.captures[i]
		switch {
		case from.binary[s]:
			*texts[s], res.Truncated = string(clip(kept.head(), share)), true
			kept.discard()
			res.note("%s is binary data, so only a little of it is shown; redirect it to a file, or pipe it through od or base64.", s)
		case kept.size <= int64(share):
			*texts[s] = string(kept.head())
		default:
			cut := kept.cut(share)
			*texts[s] = cut.String()
			*files[s] = kept.explain(res, cut, s.String(), from.shell)
			if c.asText && *files[s] != "" {
				res.note("The uncut %s is in %s", s, *files[s])
			}
		}
	}
	return newJobCollector(c.captures[stdout].files, c.limit)
}

// shares divides limit: each stream is entitled to half, and what one leaves
// goes to the other.
func shares(wanted [2]int64, limit int) [2]int {
	total := int64(limit)
	first := min(wanted[0], max(total-total/2, total-wanted[1]))
	return [2]int{int(first), int(min(wanted[1], total-first))}
}
