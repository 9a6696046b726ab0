package main

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"unicode/utf8"
)

const (
	bell       = 0x07
	shiftOut   = 0x0e
	shiftIn    = 0x0f
	cancelByte = 0x18
	substitute = 0x1a
	escape     = 0x1b
	rubout     = 0x7f
)

type parserState uint8

const (
	inText    parserState = iota
	inEscape              // after ESC
	inCSI                 // after ESC [
	inOSC                 // after ESC ], until BEL or ST
	inPayload             // DCS, SOS, PM or APC, until ST
)

// A sequence is an escape or control sequence, of a fixed size however long it
// was: no function that we act on has more parameters, or larger ones.
type sequence struct {
	params       [8]int // 0 where one is left out
	last         int    // index of the parameter being read
	private      byte   // '?' in ESC [ ? 25 h
	intermediate byte   // '(' in ESC ( B
	final        byte
}

// A parser splits whole UTF-8 characters into text and ECMA-48 functions, and
// plays both on a screen.
type parser struct {
	screen *screen
	state  parserState
	seq    sequence
	text   []byte // runs of text that only colour codes divided
}

func (p *parser) Write(b []byte) (int, error) {
	for rest := b; len(rest) > 0; {
		if p.state == inText {
			rest = p.readText(rest)
			if len(rest) > 0 {
				p.control(rest[0])
				rest = rest[1:]
			}
		} else if p.readSequence(rest[0]) {
			rest = rest[1:]
		}
	}
	p.screen.out.send()
	return len(b), nil
}

// readText shows the text that b starts with, and returns the rest. It steps
// over colour codes and the CR of a pipe's CRLF, which change nothing, so that
// the screen gets many lines at once.
func (p *parser) readText(b []byte) []byte {
	text := p.text[:0]
	for {
		n := textLength(b)
		skip := colourLength(b[n:])
		if skip == 0 && n+1 < len(b) && b[n] == '\r' && b[n+1] == '\n' && p.screen.tty == nil {
			p.screen.sawReturn, skip = true, 1
		}
		if skip == 0 && len(text) == 0 {
			p.screen.write(b[:n])
			return b[n:]
		}
		text, b = append(text, b[:n]...), b[n+skip:]
		if skip == 0 {
			p.text = text
			p.screen.write(text)
			return b
		}
		text, b = appendUncoloured(text, b)
	}
}

// appendUncoloured moves text from b, less its colour codes, up to any other
// control or the last few bytes. The runs between codes are short, so it copies
// whole words, and takes back what was too much.
func appendUncoloured(text, b []byte) (longer, rest []byte) {
	to, from := len(text), 0
	text = slices.Grow(text, len(b))[:to+len(b)]
	for from+8 <= len(b) {
		word := binary.LittleEndian.Uint64(b[from:])
		binary.LittleEndian.PutUint64(text[to:], word)
		found := controlsIn(word)
		if found == 0 {
			to, from = to+8, from+8
			continue
		}
		n := bits.TrailingZeros64(found) / 8
		skip := colourLength(b[from+n:])
		if to, from = to+n, from+n+skip; skip == 0 {
			break
		}
	}
	return text[:to], b[from:]
}

// Each byte of a word, for testing eight at a time.
const (
	eachByte = 0x0101010101010101
	highBits = 0x80 * eachByte
)

// controlsIn returns the high bit of each byte that is a control other than tab or newline.
func controlsIn(word uint64) uint64 {
	// Adding one wraps DEL round to 0, and makes tab and newline differ in their lowest bit alone.
	next := (word&^highBits + eachByte) &^ highBits
	controls := ^((next + 0x5f*eachByte) | word) & highBits
	others := ((next | eachByte) ^ (('\n' + 1) * eachByte)) + 0x7f*eachByte
	return controls & others
}

// textLength returns how many bytes come before a control other than tab or newline.
func textLength(b []byte) int {
	n := 0
	for ; n+8 <= len(b); n += 8 {
		if found := controlsIn(binary.LittleEndian.Uint64(b[n:])); found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(b) && (b[n] >= ' ' && b[n] != rubout || b[n] == '\t' || b[n] == '\n') {
		n++
	}
	return n
}

// colourLength returns the length of the whole colour code that b starts with, or 0.
func colourLength(b []byte) int {
	if len(b) < 3 || b[0] != escape || b[1] != '[' {
		return 0
	}
	for i := 2; i < len(b); i++ {
		if b[i] == 'm' {
			return i + 1
		}
		if b[i]-'0' > ';'-'0' {
			break
		}
	}
	return 0
}

func (p *parser) control(b byte) {
	if b == escape {
		p.state, p.seq = inEscape, sequence{}
	} else {
		p.screen.control(b)
	}
}

// readSequence takes the next byte of a sequence. It returns false if the byte
// broke the sequence off and is text: a newline always does, so that a damaged
// sequence cannot swallow the next line.
func (p *parser) readSequence(b byte) bool {
	inString := p.state >= inOSC
	switch {
	case b == '\n' || b >= utf8.RuneSelf && !inString:
		if inString {
			p.screen.moveTo(0, p.screen.y) // a terminal's CR was lost in the string
		}
		p.state = inText
		return false
	case b == escape: // also the first byte of ST
		p.control(b)
	case b == cancelByte, b == substitute, b == bell && p.state == inOSC:
		p.state = inText
	case inString:
	case b < ' ' || b == rubout:
		p.control(b)
	case b < '0':
		p.seq.intermediate = b
	case p.state == inEscape:
		p.endEscape(b)
	case b <= '9':
		if i := p.seq.last; i < len(p.seq.params) {
			p.seq.params[i] = min(p.seq.params[i]*10+int(b-'0'), maxRowBytes)
		}
	case b <= ';':
		p.seq.last = min(p.seq.last+1, len(p.seq.params))
	case b <= '?':
		p.seq.private = b
	default:
		p.state, p.seq.final = inText, b
		p.screen.csi(&p.seq)
	}
	return true
}

func (p *parser) endEscape(b byte) {
	p.state, p.seq.final = inText, b
	if p.seq.intermediate == 0 {
		switch b {
		case '[':
			p.state = inCSI
		case ']':
			p.state = inOSC
		case 'P', 'X', '^', '_':
			p.state = inPayload
		}
	}
	if p.state == inText {
		p.screen.escape(&p.seq)
	}
}
