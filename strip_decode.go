package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// A codePage converts a line to UTF-8, or reports that it is not in that page.
type codePage func(line []byte) (text []byte, ok bool)

type encoding uint8

const (
	encodingUnknown encoding = iota // a byte-order mark may still come
	encodingUTF8
	encodingUTF16
)

// A decoder passes on valid UTF-8, in whole characters.
type decoder struct {
	next     io.Writer
	oem      codePage
	encoding encoding
	held     []byte // what cannot be decoded until more has come
	scratch  []byte
	seen     oddities
}

func (d *decoder) Write(p []byte) (int, error) {
	rest := p
	if len(d.held) > 0 {
		d.held = append(d.held, p...)
		rest = d.held
	}
	d.held = append(d.held[:0], d.decode(rest, true)...)
	return len(p), nil
}

// end decodes what is held, since nothing will complete it.
func (d *decoder) end() {
	d.held = d.decode(d.held, false)
}

// settle decides on the code page of an unfinished line, which a reader wants
// now: it may be a prompt.
func (d *decoder) settle() {
	if d.oem != nil && d.encoding == encodingUTF8 {
		d.held = d.held[d.line(d.held, true):]
	}
}

// decode passes on what it can of p, and returns the rest.
func (d *decoder) decode(p []byte, more bool) []byte {
	if d.encoding == encodingUnknown {
		const mark = "\xff\xfe"
		if len(p) == 0 || more && string(p) == mark[:1] {
			return p
		}
		d.encoding = encodingUTF8
		if rest, ok := bytes.CutPrefix(p, []byte(mark)); ok {
			d.encoding, p = encodingUTF16, rest
		}
	}
	switch {
	case d.encoding == encodingUTF16:
		return d.fromUTF16(p, more)
	case d.oem != nil:
		return d.byLine(p, more)
	}
	n := len(p)
	if more {
		n = wholeCharacters(p)
	}
	d.fromUTF8(p[:n])
	return p[n:]
}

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

func (d *decoder) fromUTF16(p []byte, more bool) []byte {
	text := d.scratch[:0]
	for len(p) >= 2 {
		char, size := rune(binary.LittleEndian.Uint16(p)), 2
		if utf16.IsSurrogate(char) && len(p) < 4 && more {
			break
		}
		if len(p) >= 4 {
			if pair := utf16.DecodeRune(char, rune(binary.LittleEndian.Uint16(p[2:]))); pair != utf8.RuneError {
				char, size = pair, 4
			}
		}
		if utf16.IsSurrogate(char) {
			text = d.appendEscaped(text, p[:size])
		} else {
			text = utf8.AppendRune(text, char)
		}
		p = p[size:]
	}
	if !more {
		text, p = d.appendEscaped(text, p), nil
	}
	d.scratch = text
	d.count(text)
	d.next.Write(text)
	return p
}

// byLine decodes a stream that may mix UTF-8 with the code page. ASCII is the
// same in both, so only the rest of a line, from its first other byte, waits.
func (d *decoder) byLine(p []byte, more bool) []byte {
	for {
		n := slices.IndexFunc(p, func(b byte) bool { return b >= utf8.RuneSelf })
		if n < 0 {
			d.fromUTF8(p)
			return nil
		}
		d.fromUTF8(p[:n])
		p = p[n:]
		line := p[:min(len(p), maxRowBytes)]
		if end := bytes.IndexAny(line, "\r\n"); end >= 0 {
			p = p[d.line(line[:end], false):]
		} else if full := len(line) == maxRowBytes; full || !more {
			p = p[d.line(line, full):]
		} else {
			return p
		}
	}
}

// line decodes p as one encoding and returns how much it used: all of it, less
// an incomplete last character if the line is unfinished.
func (d *decoder) line(p []byte, unfinished bool) int {
	n := len(p)
	if unfinished {
		n = wholeCharacters(p)
	}
	if !utf8.Valid(p[:n]) {
		text, ok := d.oem(p)
		if !ok && unfinished {
			p = p[:len(p)-1] // perhaps the first half of a double-byte character
			text, ok = d.oem(p)
		}
		if ok {
			if d.count(p) > 0 {
				d.seen.garbage += int64(len(p) - len(bytes.ToValidUTF8(p, nil)))
			}
			d.next.Write(text)
			return len(p)
		}
	}
	d.fromUTF8(p[:n])
	return n
}

func (d *decoder) count(p []byte) (nuls int) {
	nuls = bytes.Count(p, []byte{0})
	d.seen.bytes += int64(len(p))
	d.seen.nuls += int64(nuls)
	return nuls
}

func (d *decoder) appendEscaped(text, invalid []byte) []byte {
	const digits = "0123456789abcdef"
	for _, b := range invalid {
		text = append(text, '\\', 'x', digits[b>>4], digits[b&15])
	}
	d.seen.undecoded += int64(len(invalid))
	return text
}

// wholeCharacters returns the length of p without an incomplete last character.
func wholeCharacters(p []byte) int {
	for i := len(p) - 1; i >= 0 && i > len(p)-utf8.UTFMax; i-- {
		if utf8.RuneStart(p[i]) {
			if !utf8.FullRune(p[i:]) {
				return i
			}
			break
		}
	}
	return len(p)
}

// clip returns at most the first n bytes of text, ending between characters.
func clip(text []byte, n int) []byte {
	if len(text) <= n {
		return text
	}
	return text[:wholeCharacters(text[:n])]
}
