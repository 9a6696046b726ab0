package main

import "io"

// cleaning says what a cleaner does to its bytes. The zero value only decodes.
type cleaning struct {
	untouched bool         // not even decode
	strip     bool         // remove sequences and resolve redraws
	live      bool         // pass a line on at its newline, and once more if it is redrawn
	terminal  bool         // the bytes come from a pseudo-terminal, not a pipe
	stopping  func() bool  // whether the program is being stopped; may be nil
	answer    func(string) // takes the terminal's replies to queries; must not block
	oem       codePage     // for lines that are not UTF-8; nil outside Windows
}

// A cleaner turns a program's bytes into the text that a person would have
// seen: decoder → parser → screen → next. What comes out never depends on how
// the bytes were split across writes, and its memory is bounded.
//
// No stage fails. A next that can fail must act on its own errors.
type cleaner struct {
	io.Writer // the first stage in use
	decoder   *decoder
	screen    *screen
}

func newCleaner(next io.Writer, how cleaning) *cleaner {
	// A stage that is left out stays empty, and so has nothing to report.
	c := &cleaner{Writer: next, screen: newScreen(next, how)}
	if how.strip {
		next = &parser{screen: c.screen}
	}
	c.decoder = &decoder{next: next, oem: how.oem}
	if !how.untouched {
		c.Writer = c.decoder
	}
	if !how.strip && how.answer != nil { // a program waits for its answers all the same
		c.Writer = io.MultiWriter(c.Writer, newCleaner(io.Discard, cleaning{strip: true, terminal: true, answer: how.answer}))
	}
	return c
}

// pending returns the text that flush would pass on now.
func (c *cleaner) pending() []byte {
	c.decoder.settle()
	return c.screen.pending()
}

// flush passes on all that is new, an unfinished line included. Writing may go
// on, and will not repeat that text unless it changes.
func (c *cleaner) flush() {
	c.decoder.settle()
	c.screen.flush()
}

// end is flush for a stream that has ended.
func (c *cleaner) end() {
	c.decoder.end()
	c.screen.flush()
}

// oddities counts what a reader of the cleaned text should be told about.
type oddities struct {
	bytes     int64
	nuls      int64
	undecoded int64 // bytes shown as \xe9
	garbage   int64 // bytes beside a NUL that only a code page made sense of
	returns   bool  // a carriage return was applied
}

// binary reports whether the bytes were data rather than text.
func (o oddities) binary() bool {
	const percent = 30 // more than `find -print0` has, less than an executable
	return o.nuls > 0 && (o.nuls+o.undecoded+o.garbage)*100 > o.bytes*percent
}

// takeOddities returns the counts since it was last called.
func (c *cleaner) takeOddities() oddities {
	seen := c.decoder.seen
	seen.returns = c.screen.sawReturn
	c.decoder.seen, c.screen.sawReturn = oddities{}, false
	return seen
}
