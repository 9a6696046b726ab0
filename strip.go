package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// This file turns a command's raw bytes into text. It defines the cleaner and its first two stages,
// the decoder and the parser. The other two stages are the screen (strip_screen.go) and the masker
// (strip_mask.go).

// cleanOptions say what a cleaner does to its bytes. The zero value only decodes.
type cleanOptions struct {
	raw      bool           // pass the bytes on unchanged; decode them only to fill decodeStats
	strip    bool           // remove escape sequences, and keep only the result of redraws
	live     bool           // pass each line on at its newline, and once more if it is redrawn; never act on the terminal
	terminal *terminalInput // nil if the bytes come from a pipe, and not from a pseudo-terminal
	stopping func() bool    // reports whether the program is being stopped; may be nil
	secrets  *secrets       // the values to mask; nil for none
	oem      codePage       // decodes lines that are not UTF-8; nil outside Windows
}

// A terminalInput is how a screen acts on the input of its pseudo-terminal.
type terminalInput struct {
	answer     func(string)           // sends the reply to a query; must not block
	cursorKeys func(application bool) // called when the program sets the cursor key mode
}

// A cleaner turns a program's bytes into the text that a person would have seen. Its stages are
// decoder → parser → screen → masker. Its output never depends on how the bytes were split across
// writes, and its memory is bounded.
//
// No stage returns an error, so a destination writer that can fail must handle its own errors. A
// cleaner is not safe for concurrent use.
type cleaner struct {
	io.Writer // the first stage in use
	decoder   *decoder
	screen    *screen
	// display is the screen that tracks what a person would see. It is normally the same as screen.
	// If stripping is off on a terminal, screen stays empty and display belongs to a second
	// cleaner.
	display *screen
	masker  *masker
}

// newCleaner returns a cleaner that writes to next. Unless options.live is set, next gets each line
// once, in its final form. The caller must call end when the stream ends, or the text that is still
// held back is lost.
func newCleaner(options cleanOptions, next io.Writer) *cleaner {
	if options.live && options.terminal != nil {
		options.terminal = &terminalInput{func(string) {}, func(bool) {}}
	}
	c := new(cleaner)
	c.masker = &masker{secrets: options.secrets, next: next, stopping: options.stopping}
	// The screen exists even if stripping is off. It then stays empty, so callers need no nil check.
	c.screen = newScreen(options, c.masker)
	c.display = c.screen
	c.decoder = &decoder{next: c.masker, oem: options.oem}
	c.Writer = c.decoder
	switch {
	case options.strip:
		c.decoder.next = &parser{screen: c.screen}
		return c
	case options.raw:
		c.Writer = io.MultiWriter(c.masker, c.decoder)
		c.decoder.next = io.Discard
	}
	if options.terminal != nil && !options.live {
		// Stripping is off, but the program's terminal queries still need answers, so a second
		// cleaner parses the same bytes.
		second := newCleaner(cleanOptions{strip: true, terminal: options.terminal}, io.Discard)
		c.Writer = io.MultiWriter(c.Writer, second)
		c.display = second.screen
	}
	return c
}

// A preview is the text that a cleaner holds back.
type preview struct {
	held []byte // what flush would pass on now
	// blanks is the number of cells between the end of an unfinished last line and a terminal's
	// cursor. Windows sends the space at the end of a prompt as a cursor movement, not as a
	// character.
	blanks int
	// startsNewLine is set if the last flush ended in an unfinished line, and the text since then does
	// not continue that line, for example because the line was redrawn.
	startsNewLine bool
}

// A rowFilter says which rows of the alternate screen a preview shows.
type rowFilter int

const (
	allRows rowFilter = iota
	newRows           // only the rows written since markAlternateRowsOld; the other rows appear blank
)

// preview returns the text that the cleaner holds back, without consuming it: a later flush still
// passes that text on.
func (c *cleaner) preview(rows rowFilter) preview {
	c.decoder.decodePartialLine()
	p := c.screen.preview(rows)
	p.held = c.masker.preview(p.held, atRead)
	return p
}

// holdsText reports whether end would pass anything on. That includes bytes that preview may not show,
// because they depend on what comes next: an incomplete character, or the start of a secret.
func (c *cleaner) holdsText() bool {
	return len(c.masker.held) > c.masker.passed || len(c.decoder.partial) > 0 || len(c.screen.preview(allRows).held) > 0
}

// maskedSecrets returns the secrets that have been masked so far.
func (c *cleaner) maskedSecrets() []secret {
	return c.masker.masked
}

// A screenState describes a screen, apart from the text that it has printed.
type screenState struct {
	cursorRow     string // the text of the cursor's row, such as a prompt
	onAlternate   bool   // a full-screen program is using a terminal's alternate screen
	hasShownText  bool   // a terminal has shown something other than blanks
	wantsTerminal bool   // a program on a pipe is drawing a full screen
}

func (c *cleaner) screenState() screenState {
	s := c.screen
	return screenState{
		cursorRow:     string(c.display.cursorRow().text),
		onAlternate:   s.onAlternate(),
		hasShownText:  c.display.hasShownText,
		wantsTerminal: s.wantsAlternate || s.jumpedDown && s.cursorRow().number > 0,
	}
}

// markAlternateRowsOld marks the current rows of the alternate screen as old. The newRows filter hides
// each of these rows until the program writes to it again.
func (c *cleaner) markAlternateRowsOld() {
	for _, r := range c.screen.rows {
		r.old = c.screen.onAlternate()
	}
}

// flush passes on all new text, including an unfinished line. Writing may continue afterwards.
// Flushed text is passed on a second time only if the program redraws it.
func (c *cleaner) flush() {
	c.decoder.decodePartialLine()
	c.screen.flush()
	c.masker.pass(c.masker.held, atRead)
}

// end is like flush, but for a stream that has ended. It also passes on the bytes that were waiting
// for more input, such as an incomplete character.
func (c *cleaner) end() {
	c.decoder.end()
	c.screen.flush()
	c.masker.pass(c.masker.held, atEnd)
}

// decodeStats describes the input of a cleaner, so that a result can warn about binary data,
// invalid bytes or CRLF line endings.
type decodeStats struct {
	bytes        int64
	nuls         int64
	invalidBytes int64 // invalid bytes, which are shown as escapes such as \xe9 unless the output is raw
	otherInvalid int64 // invalid bytes that a code page has decoded, in a line with a NUL
	crlf         bool  // a line that was not redrawn ended in CRLF
}

// binary reports whether the bytes were data rather than text.
func (s decodeStats) binary() bool {
	const percent = 30 // more than `find -print0` has, less than an executable
	return s.nuls > 0 && (s.nuls+s.invalidBytes+s.otherInvalid)*100 > s.bytes*percent
}

// takeStats returns the stats of the input since the previous call, and resets them.
func (c *cleaner) takeStats() decodeStats {
	stats := c.decoder.stats
	stats.crlf = c.screen.sawCRLF
	c.decoder.stats = decodeStats{}
	c.screen.sawCRLF = false
	return stats
}

// decode converts a complete text to UTF-8, by the same rules as a command's output. oem may be
// nil.
func decode(text string, oem codePage) string {
	var decoded strings.Builder
	d := decoder{next: &decoded, oem: oem}
	d.decode([]byte(text), inputComplete)
	return decoded.String()
}

// A codePage converts a line from a Windows code page to UTF-8. It reports false if the line is not
// valid in that code page.
type codePage func(line []byte) (text []byte, ok bool)

// An encoding is the character encoding of a stream. The stream's first bytes decide it.
type encoding uint8

const (
	encodingUnknown encoding = iota // a byte-order mark may still come
	encodingUTF8
	encodingUTF16
)

// An inputState says whether the given bytes reach the end of their stream or line.
type inputState bool

const (
	inputUnfinished inputState = true // more may follow, so an incomplete last character must wait
	inputComplete   inputState = false
)

// A decoder converts its input to valid UTF-8, and writes only whole characters to next.
type decoder struct {
	next       io.Writer
	oem        codePage
	encoding   encoding
	doubleByte bool   // an earlier line was in a code page with two-byte characters, such as GBK
	partial    []byte // the end of the input, which cannot be decoded until more has come
	scratch    []byte
	stats      decodeStats
}

// Write decodes p. If the last bytes cannot be decoded yet, it keeps them for the next call. It
// never fails.
func (d *decoder) Write(p []byte) (int, error) {
	rest := p
	if len(d.partial) > 0 {
		d.partial = append(d.partial, p...)
		rest = d.partial
	}
	d.partial = append(d.partial[:0], d.decode(rest, inputUnfinished)...)
	return len(p), nil
}

// end decodes the partial input, since nothing more will come to complete it.
func (d *decoder) end() {
	d.partial = d.decode(d.partial, inputComplete)
}

// decodePartialLine decodes a line that has no newline yet, choosing between UTF-8 and the code
// page from the bytes so far. A reader needs such a line at once, since it may be a prompt. With
// no code page, only an incomplete character is held, and it stays so.
func (d *decoder) decodePartialLine() {
	if d.encoding == encodingUTF8 {
		used := d.decodeLine(d.partial, inputUnfinished)
		d.partial = d.partial[used:]
	}
}

// decode passes on as much of p as it can, and returns the rest. The stream's first bytes choose
// its encoding: UTF-16 after a little-endian byte-order mark (BOM), and otherwise UTF-8.
func (d *decoder) decode(p []byte, stream inputState) []byte {
	if d.encoding == encodingUnknown {
		const bom = "\xff\xfe"
		mayBeHalfOfBOM := stream == inputUnfinished && string(p) == bom[:1]
		if len(p) == 0 || mayBeHalfOfBOM {
			return p
		}
		d.encoding = encodingUTF8
		if rest, ok := bytes.CutPrefix(p, []byte(bom)); ok {
			d.encoding = encodingUTF16
			p = rest
		}
	}
	switch {
	case d.encoding == encodingUTF16:
		return d.fromUTF16(p, stream)
	case d.oem != nil:
		return d.decodeByLine(p, stream)
	}
	return p[d.decodeLine(p, stream):]
}

// fromUTF8 passes on all of p, with each invalid byte written as an escape such as \xe9.
func (d *decoder) fromUTF8(p []byte) {
	d.count(p)
	if utf8.Valid(p) {
		d.next.Write(p)
		return
	}
	text := d.scratch[:0]
	for len(p) > 0 {
		char, size := utf8.DecodeRune(p)
		if char == utf8.RuneError && size == 1 {
			text = d.appendEscaped(text, p[:1])
		} else {
			text = append(text, p[:size]...)
		}
		p = p[size:]
	}
	d.scratch = text
	d.next.Write(text)
}

// fromUTF16 passes on little-endian UTF-16 as UTF-8. It returns an incomplete last
// character if the stream is unfinished. A lone surrogate, or an odd byte at the
// stream's end, is escaped.
func (d *decoder) fromUTF16(p []byte, stream inputState) []byte {
	text := d.scratch[:0]
	for len(p) >= 2 {
		char := rune(binary.LittleEndian.Uint16(p))
		size := 2
		if utf16.IsSurrogate(char) && len(p) < 4 && stream == inputUnfinished {
			break // the other half of the pair may come
		}
		if len(p) >= 4 {
			if pair := utf16.DecodeRune(char, rune(binary.LittleEndian.Uint16(p[2:]))); pair != utf8.RuneError {
				char = pair
				size = 4
			}
		}
		if utf16.IsSurrogate(char) {
			text = d.appendEscaped(text, p[:size])
		} else {
			text = utf8.AppendRune(text, char)
		}
		p = p[size:]
	}
	if stream == inputComplete {
		text = d.appendEscaped(text, p)
		p = nil
	}
	d.scratch = text
	d.count(text)
	d.next.Write(text)
	return p
}

// decodeByLine decodes a stream in which each line may be in UTF-8 or in the code page, and returns
// the bytes that must wait for the end of their line. ASCII is the same in both encodings, so a
// line is held back only from its first non-ASCII byte.
func (d *decoder) decodeByLine(p []byte, stream inputState) []byte {
	for {
		n := slices.IndexFunc(p, func(b byte) bool { return b >= utf8.RuneSelf })
		if n < 0 {
			d.fromUTF8(p)
			return nil
		}
		d.fromUTF8(p[:n])
		p = p[n:]
		line := p[:min(len(p), maxRowBytes)]
		var used int
		switch end := bytes.IndexAny(line, "\r\n"); {
		case end >= 0:
			used = d.decodeLine(line[:end], inputComplete)
		case len(line) == maxRowBytes: // too long to hold back
			used = d.decodeLine(line, inputUnfinished)
		case stream == inputComplete:
			used = d.decodeLine(line, inputComplete)
		default:
			return p
		}
		p = p[used:]
	}
}

// decodeLine decodes p either as UTF-8 or by the code page, and returns the number of bytes used.
// That is all of p, except for an incomplete last character if the line is unfinished. If there is
// no code page, p may have any number of lines.
func (d *decoder) decodeLine(p []byte, state inputState) int {
	n := len(p)
	if state == inputUnfinished {
		n = completeUTF8Length(p)
	}
	// Some text in a double-byte code page is also valid UTF-8, such as 目录 in GBK. Read as UTF-8,
	// such text has only two-byte characters, while real Chinese characters take three bytes.
	const threeByteLead = 0xe0 // the lowest byte that starts a three-byte character
	looksDoubleByte := d.doubleByte && n > 0 && slices.Max(p) < threeByteLead
	if d.oem != nil && (looksDoubleByte || !utf8.Valid(p[:n])) {
		text, ok := d.oem(p)
		if !ok && state == inputUnfinished {
			p = p[:len(p)-1] // perhaps the first half of a double-byte character
			text, ok = d.oem(p)
		}
		if ok {
			d.doubleByte = d.doubleByte || utf8.RuneCount(text) < len(p)
			if nuls := d.count(p); nuls > 0 {
				d.stats.otherInvalid += int64(len(p) - len(bytes.ToValidUTF8(p, nil)))
			}
			d.next.Write(text)
			return len(p)
		}
	}
	d.fromUTF8(p[:n])
	return n
}

// count adds p to the stats, and returns the number of NUL bytes in p.
func (d *decoder) count(p []byte) (nuls int) {
	nuls = bytes.Count(p, []byte{0})
	d.stats.bytes += int64(len(p))
	d.stats.nuls += int64(nuls)
	return nuls
}

// appendEscaped appends each invalid byte to text in the form \xe9, and counts it in the stats.
func (d *decoder) appendEscaped(text, invalid []byte) []byte {
	const hexadecimal = digits + "abcdef"
	for _, b := range invalid {
		text = append(text, '\\', 'x', hexadecimal[b>>4], hexadecimal[b&15])
	}
	d.stats.invalidBytes += int64(len(invalid))
	return text
}

// The ASCII control characters that the parser and the screen refer to by name.
const (
	bell       = 0x07
	shiftOut   = 0x0e
	shiftIn    = 0x0f
	cancelByte = 0x18
	substitute = 0x1a
	escape     = 0x1b
	deleteByte = 0x7f
)

// A parserState says which kind of sequence the parser is inside. A sequence may span several
// writes.
type parserState uint8

const (
	inText   parserState = iota
	inEscape             // after ESC
	inCSI                // after ESC [
	inString             // in OSC, DCS, SOS, PM or APC, until BEL or ST
)

// maxSequenceParam is the largest value of a parameter. Larger values are clamped, so that they
// cannot overflow. No row is long enough to need a larger count or column.
const maxSequenceParam = maxRowBytes

// maxParams is how many parameters of a sequence are kept. No function that the screen supports needs more.
const maxParams = 16

// A sequence is a parsed escape or control sequence. Its size is fixed, however long the input was.
type sequence struct {
	params       [maxParams + 1]int // an omitted parameter is 0; the last element takes the extra ones
	last         int                // index of the parameter being read
	private      byte               // '?' in ESC [ ? 25 h
	intermediate byte               // '(' in ESC ( B
	final        byte               // 'h' in ESC [ ? 25 h
}

// A parser splits whole UTF-8 characters into text and ECMA-48 control
// functions, and applies both to a screen.
type parser struct {
	screen *screen
	state  parserState
	seq    sequence
	text   []byte // an empty buffer for joinText
}

// eraseToEndCode erases from the cursor to the end of the row. Progress bars send it with each
// frame, so the parser has a fast path for it.
const eraseToEndCode = "\x1b[K"

// Write applies b to the screen, and then sends the text that the screen printed to the next stage.
// A sequence may be split across writes. Write never fails.
func (p *parser) Write(b []byte) (int, error) {
	for rest := b; len(rest) > 0; {
		if p.state == inText {
			rest = p.readText(rest)
			if bytes.HasPrefix(rest, []byte(eraseToEndCode)) {
				p.screen.eraseRestOfRow()
				rest = rest[len(eraseToEndCode):]
			} else if len(rest) > 0 {
				p.control(rest[0])
				rest = rest[1:]
			}
		} else if p.readSequence(rest[0]) {
			rest = rest[1:]
		}
	}
	p.screen.printer.send()
	return len(b), nil
}

// readText writes the text at the start of b to the screen, and returns the rest of b. It reads on
// past colour codes and CRs that change no text, so that the screen can take many lines in one call.
func (p *parser) readText(b []byte) []byte {
	n := textLength(b)
	text, rest := b[:n], b[n:]
	// Colour codes matter on the alternate screen, where reverse video shows what is selected.
	if colourLength(rest) > 0 && !p.screen.onAlternate() || p.skipsCR(rest) {
		text, rest = p.joinText(b)
	}
	p.screen.write(text)
	return rest
}

// skipsCR reports whether b starts with a CRLF that has the same effect as a plain newline. That is
// true on a pipe, once the screen has recorded a first CRLF.
func (p *parser) skipsCR(b []byte) bool {
	return p.screen.tty == nil && p.screen.sawCRLF && startsWith(b, "\r\n")
}

// joinText returns the text at the start of b without colour codes and skipped CRs. It also returns
// the rest of b, which is empty or starts with a control character. The runs of text between codes
// are short, so it copies eight bytes at a time and then steps back to the start of the code.
func (p *parser) joinText(b []byte) (text, rest []byte) {
	p.text = slices.Grow(p.text, len(b)+8)
	text = p.text[:len(b)+8]
	var from, to int
	for {
		word := firstEight(b[from:])
		binary.LittleEndian.PutUint64(text[to:], word)
		found := controlsIn(word)
		if found == 0 {
			to += 8
			from += 8
			continue
		}
		n := bits.TrailingZeros64(found) / 8
		to += n
		from += n
		if skip := colourLength(b[from:]); skip > 0 {
			from += skip
		} else if p.skipsCR(b[from:]) {
			from++
		} else {
			return text[:to], b[from:]
		}
	}
}

// These masks help to test the eight bytes of a uint64 at once. Multiplying a byte by eachByte
// repeats it in all eight positions.
const (
	eachByte = 0x0101010101010101
	highBits = 0x80 * eachByte
)

// firstEight returns the first eight bytes of b as one word. If b is shorter, the word is padded with
// NULs, so a search for a control character also stops at the end of b.
func firstEight(b []byte) uint64 {
	if len(b) < 8 {
		var padded [8]byte
		copy(padded[:], b)
		b = padded[:]
	}
	return binary.LittleEndian.Uint64(b)
}

// controlsIn tests the eight bytes of word. In the result, a byte has its high bit set if that byte
// of word is a control character other than tab or newline.
func controlsIn(word uint64) uint64 {
	// Adding 1 to each byte turns DEL into 0, and makes tab and newline differ only in their lowest bit.
	next := (word&^highBits + eachByte) &^ highBits
	controls := ^((next + 0x5f*eachByte) | word) & highBits
	notTabOrNewline := ((next | eachByte) ^ (('\n' + 1) * eachByte)) + 0x7f*eachByte
	return controls & notTabOrNewline
}

// textLength returns the number of bytes in b before the first control character other than tab or
// newline.
func textLength(b []byte) int {
	for n := 0; ; n += 8 {
		if found := controlsIn(firstEight(b[n:])); found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
}

// colourLength returns the length of the colour code, such as ESC [ 31 m, at the start of b. It
// returns 0 if b does not start with a complete colour code.
func colourLength(b []byte) int {
	if len(b) < 3 || b[0] != escape || b[1] != '[' {
		return 0
	}
	for i := 2; i < len(b); i++ {
		if b[i] == 'm' {
			return i + 1
		}
		if b[i]-'0' > ';'-'0' { // not a digit, a colon or a semicolon
			break
		}
	}
	return 0
}

// control begins a new sequence if b is ESC, and gives any other control character to the screen.
func (p *parser) control(b byte) {
	if b == escape {
		p.state = inEscape
		p.seq = sequence{}
	} else {
		p.screen.control(b)
	}
}

// readSequence takes the next byte of a sequence. It returns false if the byte aborted the sequence
// and must be read again as text. A newline always aborts a sequence, so that a damaged sequence
// cannot swallow the next line.
func (p *parser) readSequence(b byte) bool {
	isString := p.state == inString
	param := &p.seq.params[p.seq.last]
	switch {
	case b == '\n' || b >= utf8.RuneSelf && !isString:
		if isString {
			p.screen.moveToColumn(0) // on a terminal, the CR of this CRLF was dropped with the string
		}
		p.state = inText
		return false
	case b == escape: // also the first byte of ST
		p.control(b)
	case b == cancelByte, b == substitute, b == bell && isString:
		p.state = inText
	case isString: // the contents of a string are dropped
	case b < ' ' || b == deleteByte:
		p.control(b)
	case b < '0':
		p.seq.intermediate = b
	case p.state == inEscape:
		p.endEscape(b)
	case b <= '9':
		*param = min(*param*10+int(b-'0'), maxSequenceParam)
	case b == ':':
		// Colons join the parts of one parameter, as in the colour 38:2::10:20:7. The screen uses
		// no such parameter, so give it a value that has no meaning in a colour code.
		*param = maxSequenceParam
	case b == ';':
		p.seq.last = min(p.seq.last+1, maxParams)
	case b <= '?':
		p.seq.private = b
	default:
		p.state = inText
		p.seq.final = b
		p.screen.csi(&p.seq)
	}
	return true
}

// endEscape takes the final byte of an escape sequence. If the byte opens a control sequence or a
// string, parsing continues in that state. Otherwise the sequence is complete and goes to the
// screen.
func (p *parser) endEscape(b byte) {
	p.state = inText
	p.seq.final = b
	if p.seq.intermediate == 0 {
		switch b {
		case '[':
			p.state = inCSI
		case ']', 'P', 'X', '^', '_':
			p.state = inString
		}
	}
	if p.state == inText {
		p.screen.escape(&p.seq)
	}
}
