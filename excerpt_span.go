package main

import (
	"bytes"
	"cmp"
	"io"
	"iter"
	"slices"
	"sort"
	"unicode/utf8"
)

// This file reads parts of a long text by chunk and by line, and works with ranges of its bytes.

// chunks yields a part of the text in large chunks, each with its offset. A chunk ends at the end
// of a line if possible. Its bytes are valid only until the next chunk is yielded.
func (e *excerpter) chunks(part span) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		buffer := make([]byte, min(part.size(), chunkSize))
		for offset := part.start; offset < part.end; {
			n, _ := e.text.ReadAt(buffer[:min(part.end-offset, chunkSize)], offset)
			if offset+int64(n) < part.end {
				n = cmp.Or(lastLineStart(buffer[:n]), completeUTF8Length(buffer[:n]))
			}
			if n == 0 || !yield(offset, buffer[:n]) {
				return
			}
			offset += int64(n)
		}
	}
}

// lines yields the span and the bytes of each line in parts, including the newline. A line of more
// than maxLength bytes is split, and yielded as several spans.
func (e *excerpter) lines(parts []span, maxLength int) iter.Seq2[span, []byte] {
	return func(yield func(span, []byte) bool) {
		for _, part := range parts {
			for offset, chunk := range e.chunks(part) {
				for len(chunk) > 0 {
					n := bytes.IndexByte(chunk[:min(len(chunk), maxLength)], '\n') + 1
					if n == 0 {
						n = len(clip(chunk, maxLength))
					}
					if !yield(span{offset, offset + int64(n)}, chunk[:n]) {
						return
					}
					offset += int64(n)
					chunk = chunk[n:]
				}
			}
		}
	}
}

// trimLabel returns line without its first e.labelLength bytes. It always keeps the last byte, so the
// result is never empty.
func (e *excerpter) trimLabel(line []byte) []byte {
	return line[min(e.labelLength, len(line)-1):]
}

// A span is a range of bytes in a text. It includes start and excludes end.
type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

// joinSpans sorts spans, drops the empty spans, and joins spans that are at most gap bytes apart.
// It returns a new slice.
func joinSpans(spans []span, gap int64) (joined []span) {
	byStart := func(a, b span) int { return cmp.Compare(a.start, b.start) }
	for _, s := range slices.SortedFunc(slices.Values(spans), byStart) {
		switch last := len(joined) - 1; {
		case s.size() <= 0:
		case last >= 0 && s.start <= joined[last].end+gap:
			joined[last].end = max(joined[last].end, s.end)
		default:
			joined = append(joined, s)
		}
	}
	return joined
}

// searchByEnd returns the index of the first piece that ends at offset or later, or len(pieces) if
// there is none. The pieces must be in order.
func searchByEnd(pieces []span, offset int64) int {
	return sort.Search(len(pieces), func(i int) bool { return pieces[i].end >= offset })
}

// countOmitted returns how many of the lines are not wholly inside a piece.
func countOmitted(lines, pieces []span) (n int) {
	for _, line := range lines {
		if i := searchByEnd(pieces, line.end); i == len(pieces) || pieces[i].start > line.start {
			n++
		}
	}
	return n
}

// readSpan returns a copy of as much of a span as can be read.
func readSpan(text io.ReaderAt, s span) []byte {
	data := make([]byte, s.size())
	n, _ := text.ReadAt(data, s.start)
	return data[:n]
}

// startsLine reports whether a line of text begins at offset.
func startsLine(text io.ReaderAt, offset int64) bool {
	return offset == 0 || string(readSpan(text, span{offset - 1, offset})) == "\n"
}

// lineEndNear returns the offset after the last newline in s, if that newline is within maxCutShift
// bytes of s.end. Otherwise it returns s.end.
func lineEndNear(text io.ReaderAt, s span) int64 {
	from := max(s.start, s.end-maxCutShift)
	near := readSpan(text, span{from, s.end})
	return from + int64(cmp.Or(lastLineStart(near), len(near)))
}

// lineStartNear returns the offset of the first line that starts in s, if that offset is within
// maxCutShift bytes of s.start. Otherwise it returns s.start.
func lineStartNear(text io.ReaderAt, s span) int64 {
	near := readSpan(text, span{s.start - 1, min(s.end-1, s.start+maxCutShift)})
	return s.start + int64(max(0, bytes.IndexByte(near, '\n')))
}

// cutBetweenCharacters shrinks pieces in place, so that no gap between them splits a UTF-8
// character.
func cutBetweenCharacters(text io.ReaderAt, pieces []span) {
	for i := 1; i < len(pieces); i++ {
		before := readSpan(text, span{max(pieces[i-1].start, pieces[i-1].end-utf8.UTFMax), pieces[i-1].end})
		pieces[i-1].end -= int64(len(before) - completeUTF8Length(before))
		after := readSpan(text, span{pieces[i].start, min(pieces[i].start+utf8.UTFMax, pieces[i].end)})
		pieces[i].start += int64(max(0, slices.IndexFunc(after, utf8.RuneStart)))
	}
}
