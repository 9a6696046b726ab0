package main

import (
	"bytes"
	"fmt"
	"slices"
	"unicode/utf8"
)

const (
	// minCutShare is the least in which a marker leaves room for text.
	minCutShare = 128
	// lineReach is how far a cut moves to fall between lines.
	lineReach = 1024
)

// A capture keeps a stream's text in bounded memory: all of it while that fits,
// and then its beginning and its end, with the whole in a file.
type capture struct {
	files    *store
	hold     int // the most bytes in memory, and so the largest share that it can fill
	size     int64
	newlines int64

	// Once saved is set, the last two thirds of text are a ring, whose oldest
	// byte is at next.
	text  []byte
	next  int
	saved *savedText
	later failureFinder // of the lines after those in the head
}

func newCapture(files *store, limit int) *capture {
	return &capture{files: files, hold: max(limit, 4*maxBinary)}
}

func countNewlines(text []byte) int64 {
	return int64(bytes.Count(text, []byte{'\n'}))
}

// lineStart returns where the last, unfinished line of text begins.
func lineStart(text []byte) int {
	return bytes.LastIndexByte(text, '\n') + 1
}

func (c *capture) Write(p []byte) (int, error) {
	c.size, c.newlines = c.size+int64(len(p)), c.newlines+countNewlines(p)
	fits := min(len(p), c.hold-len(c.text))
	c.text = append(c.text, p[:fits]...)
	rest := p[fits:]
	if len(rest) == 0 {
		return len(p), nil
	}
	if c.saved == nil {
		c.saved = c.files.save(c.text)
		start := lineStart(c.head())
		c.later.line = countNewlines(c.text[:start])
		c.later.scan(c.text[start:])
	}
	c.saved.append(rest)
	c.later.scan(rest)
	for ring := c.ring(); len(rest) > 0; {
		n := copy(ring[c.next:], rest)
		c.next, rest = (c.next+n)%len(ring), rest[n:]
	}
	return len(p), nil
}

// head returns as much of the beginning as is in memory.
func (c *capture) head() []byte {
	if c.saved == nil {
		return c.text
	}
	return c.text[:c.hold/3+utf8.UTFMax]
}

func (c *capture) ring() []byte {
	return c.text[len(c.head()):]
}

// tail returns as much of the end as is in memory.
func (c *capture) tail() []byte {
	if c.saved == nil {
		return c.text
	}
	return slices.Concat(c.ring()[c.next:], c.ring()[:c.next])
}

// read returns up to limit bytes from offset on, and the offset after them.
// Text that is neither in memory nor in the file is skipped.
func (c *capture) read(offset int64, limit int) ([]byte, int64) {
	if c.saved != nil && offset < c.saved.size {
		text := make([]byte, min(int64(limit), c.saved.size-offset))
		if n, _ := c.saved.file.ReadAt(text, offset); n > 0 {
			return text[:n], offset + int64(n)
		}
	}
	if offset == c.size {
		return nil, offset
	}
	tail := c.tail()
	tail = tail[max(0, int64(len(tail))-(c.size-offset)):]
	text := tail[:min(len(tail), limit)]
	return text, c.size - int64(len(tail)-len(text))
}

// An excerpt is what is shown of a text that is too long.
type excerpt struct {
	head, tail  []byte
	marked      bool // there is room to say what is omitted
	omitted     int64
	first, last int64 // the lines that are omitted, whole or in part
	midLine     bool  // the tail starts within a line
}

func (e excerpt) String() string {
	return string(e.head) + e.marker() + string(e.tail)
}

func (e excerpt) marker() string {
	if !e.marked {
		return ""
	}
	marker := fmt.Sprintf("[... %d bytes omitted (lines %d-%d) ...]\n", e.omitted, e.first, e.last)
	if len(e.head) > 0 && e.head[len(e.head)-1] != '\n' {
		return "\n" + marker
	}
	return marker
}

// longestMarker returns the most bytes that a marker for this text can take.
func (c *capture) longestMarker() int {
	return len(excerpt{marked: true, omitted: c.size, first: c.newlines + 1, last: c.newlines + 1}.marker()) + len("\n")
}

// cut returns an excerpt of at most share bytes, which is less than there is.
func (c *capture) cut(share int) excerpt {
	if share < minCutShare {
		return c.excerpt(clip(c.head(), share), 0)
	}
	room := share - c.longestMarker()
	return c.excerpt(firstLines(c.head(), room/3), room-room/3)
}

// excerpt returns head, and up to tailRoom bytes of the end.
func (c *capture) excerpt(head []byte, tailRoom int) excerpt {
	end := c.tail()
	e := excerpt{head: head, tail: lastLines(end, min(tailRoom, len(end)-1)), marked: tailRoom > 0}
	e.midLine = end[len(end)-len(e.tail)-1] != '\n'
	e.omitted = c.size - int64(len(head)+len(e.tail))
	e.first, e.last = countNewlines(head)+1, c.newlines-countNewlines(e.tail)
	if e.midLine {
		e.last++
	}
	return e
}

// firstLines returns at most n bytes of text, which end a line if one ends nearby.
func firstLines(text []byte, n int) []byte {
	text = clip(text, n)
	if end := lineStart(text); end > 0 && len(text)-end <= min(n/2, lineReach) {
		return text[:end]
	}
	return text
}

// lastLines returns at most the last n bytes of text, which has more. They
// start a line if one starts nearby.
func lastLines(text []byte, n int) []byte {
	start := len(text) - n
	if i := bytes.IndexByte(text[start-1:start+min(n/2, lineReach)], '\n'); i >= 0 {
		return text[start+i:]
	}
	for i := 1; i < utf8.UTFMax && start < len(text) && !utf8.RuneStart(text[start]); i++ {
		start++
	}
	return text[start:]
}

// explain saves the whole text, and tells a result what the excerpt lacks. It
// returns the file's path as the shell would write it, or "" if there is none.
func (c *capture) explain(res *result, e excerpt, name string, sh shell) string {
	res.Truncated = true
	for _, f := range c.failuresIn(e) {
		res.note("Omitted from %s, line %d: %s", name, f.line, f.text)
	}
	if c.saved == nil {
		c.saved = c.files.save(c.text)
	}
	path, err := c.saved.finish()
	switch {
	case path == "":
		res.note("The whole %s could not be saved (%v); redirect the output to a file to keep it.", name, err)
	case err != nil:
		res.note("Only the first %d bytes of the %s were saved (%v); redirect the output to a file to keep it all.", c.saved.size, name, err)
	}
	return sh.pathInShell(path)
}

func (c *capture) failuresIn(e excerpt) []failure {
	// Where the cut falls was not known as the text went by, so the head waits until now.
	head := c.head()
	if c.saved != nil {
		head = head[:lineStart(head)]
	}
	finder := failureFinder{line: e.first - 1}
	finder.scan(head[lineStart(e.head):])
	finder.end()
	c.later.end()
	for _, f := range c.later.found {
		finder.add(f)
	}
	return slices.DeleteFunc(finder.found, func(f failure) bool { return f.line > e.last })
}

// discard removes the file of a text that no one will be told about.
func (c *capture) discard() {
	if c.saved != nil {
		c.saved.remove()
	}
}
