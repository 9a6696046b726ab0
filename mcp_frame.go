package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"slices"
)

// maxMessage bounds the memory that one line can take.
const maxMessage = 16 << 20

// A message is one line from the client.
type message struct {
	text      []byte
	oversized bool            // text was dropped,
	id        json.RawMessage // but this was found in it
}

// readMessage returns the next line. It may come with an error, at the end.
func readMessage(lines *bufio.Reader) (m message, err error) {
	var finder idFinder
	for err = bufio.ErrBufferFull; err == bufio.ErrBufferFull; {
		var part []byte
		part, err = lines.ReadSlice('\n')
		if !m.oversized {
			m.text = append(m.text, part...)
			if m.oversized = len(bytes.TrimSuffix(bytes.TrimSuffix(m.text, []byte{'\n'}), []byte{'\r'})) > maxMessage; !m.oversized {
				continue
			}
			part, m.text = m.text, nil
		}
		finder.scan(part)
	}
	m.text, m.id = bytes.TrimSpace(bytes.TrimPrefix(m.text, []byte(byteOrderMark))), finder.id
	return m, err
}

// An idFinder picks the id out of an object that is too large to hold. Some
// clients put it last, and hang up on an error that lacks it.
type idFinder struct {
	depth             int
	inString, escaped bool
	member            []byte // the start of the object's current member
	id                json.RawMessage
}

func (f *idFinder) scan(text []byte) {
	const maxMember = 1 << 10 // far more than any real id takes
	for _, b := range text {
		switch {
		case f.escaped:
			f.escaped = false
		case f.inString:
			f.inString, f.escaped = b != '"', b == '\\'
		case b == '"':
			f.inString = true
		case b == '{' || b == '[':
			if f.depth++; f.depth == 1 {
				f.member = f.member[:0]
				continue
			}
		case f.depth == 1 && (b == ',' || b == '}'):
			var m incoming
			if f.id == nil && len(f.member) < maxMember && json.Unmarshal(slices.Concat([]byte{'{'}, f.member, []byte{'}'}), &m) == nil {
				f.id = m.ID
			}
			f.member = f.member[:0]
			continue
		case b == '}' || b == ']':
			f.depth--
		}
		if len(f.member) < maxMember {
			f.member = append(f.member, b)
		}
	}
}
