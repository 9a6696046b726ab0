package main

import (
	"io"
	"slices"
	"strings"
	"sync"
)

// This file stores the whole text of a stream, in memory and in a temporary file.
// excerpt.go chooses which part of the text a result shows.

// A spool stores one text in bounded memory. A short text is entirely in memory. Of a long text,
// memory holds the beginning and the end, and a file holds as much of the whole as can be saved.
//
// Its methods are safe for concurrent use. The goroutine that writes to it may read size and
// newlines without the lock, and so may any goroutine after the last write.
type spool struct {
	store *store

	mu       sync.Mutex
	size     int64
	newlines int64

	// chunks[:headChunks] is the beginning of the text, and the other chunks are its end. dropped
	// is the number of bytes between the two that are no longer in memory.
	chunks                [][]byte
	headChunks, maxChunks int
	dropped               int64

	file *savedFile // nil until the text has to be saved

	excerpter *excerpter // nil until the first cut
}

// newSpool returns a spool with enough memory for an excerpt of limit bytes. A limit below maxReply
// is raised to maxReply, since a later read of a job may ask for that much.
func newSpool(files *store, limit int) *spool {
	chunks := max(limit, maxReply) / chunkSize
	return &spool{store: files, headChunks: chunks/3 + 1, maxChunks: chunks + 3}
}

func (s *spool) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil && s.size+int64(len(text)) > int64(s.maxChunks)*chunkSize {
		s.startSaving()
	}
	if s.file != nil {
		s.file.append(text)
	}
	s.size += int64(len(text))
	s.newlines += countNewlines(text)
	for rest := text; len(rest) > 0; {
		last := s.chunkWithRoom()
		n := min(len(rest), chunkSize-len(*last))
		*last = append(*last, rest[:n]...)
		rest = rest[n:]
	}
	return len(text), nil
}

// chunkWithRoom returns the chunk to append to. If the last chunk is full, it adds a chunk. If
// there are already maxChunks, it reuses the oldest chunk after the head.
func (s *spool) chunkWithRoom() *[]byte {
	switch n := len(s.chunks); {
	case n == 0:
		s.chunks = [][]byte{nil} // most texts are short, so the first chunk grows as needed
	case len(s.chunks[n-1]) < chunkSize:
	case n < s.maxChunks:
		s.chunks = append(s.chunks, make([]byte, 0, chunkSize))
	default:
		oldest := s.chunks[s.headChunks]
		s.chunks = append(slices.Delete(s.chunks, s.headChunks, s.headChunks+1), oldest[:0])
		s.dropped += chunkSize
	}
	return &s.chunks[len(s.chunks)-1]
}

func (s *spool) startSaving() {
	s.file = s.store.create()
	for _, chunk := range s.chunks {
		s.file.append(chunk)
	}
}

// lost returns the part of the text that is neither in memory nor in the file. If nothing is lost,
// it returns the empty span at the end of the text. Otherwise the span is at least one chunk long,
// so that an excerpt never mistakes it for a gap that is small enough to show.
func (s *spool) lost() span {
	s.mu.Lock()
	defer s.mu.Unlock()
	head := int64(s.headChunks) * chunkSize
	if s.dropped == 0 || s.file.size >= head+s.dropped {
		return span{s.size, s.size}
	}
	return span{max(head, min(s.file.size, head+s.dropped-chunkSize)), head + s.dropped}
}

// ReadAt implements io.ReaderAt. It returns io.EOF when it reaches the lost part.
func (s *spool) ReadAt(p []byte, offset int64) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	head := int64(s.headChunks) * chunkSize
	for n < len(p) && err == nil {
		var got int
		switch at := offset + int64(n); {
		case at >= s.size:
			err = io.EOF
		case at < head || at >= head+s.dropped:
			if at >= head {
				at -= s.dropped
			}
			got = copy(p[n:], s.chunks[at/chunkSize][at%chunkSize:])
		case at < s.file.size:
			got, err = s.file.file.ReadAt(p[n:n+int(min(int64(len(p)-n), s.file.size-at))], at)
		default:
			err = io.EOF
		}
		n += got
	}
	return n, err
}

// withoutLostPart reads a spool as if a lost part had never been in it.
type withoutLostPart struct {
	text *spool
	lost span
}

func (w withoutLostPart) ReadAt(p []byte, offset int64) (int, error) {
	n, _ := w.text.ReadAt(p[:max(0, min(int64(len(p)), w.lost.start-offset))], offset)
	more, err := w.text.ReadAt(p[n:], offset+int64(n)+w.lost.size())
	return n + more, err
}

// cut returns an excerpt of the text. Nothing may be written to the spool afterwards. labelLength is the
// length of the label that we added at the start of each line, if any.
func (s *spool) cut(options excerptOptions, labelLength int) (string, excerpt) {
	lost := s.lost()
	if lost.size() > 0 { // widen it to whole lines
		lost = span{lineEndNear(s, span{0, lost.start}), lineStartNear(s, span{lost.end + 1, s.size})}
	}
	if s.excerpter == nil {
		s.excerpter = &excerpter{
			text:        withoutLostPart{s, lost},
			size:        s.size - lost.size(),
			bounds:      usualBounds,
			labelLength: labelLength,
			markerSize:  int64(len("\n" + gapMarker(s.size, s.newlines+1, s.newlines+1))),
		}
	}
	if lost.size() > 0 && options.failure > 2*minExcerpt { // the lost part may split a piece, which adds a gap marker
		options.sizes = options.less(s.excerpter.markerSize)
	}
	shown := s.excerpter.cut(options)
	shown.incomplete = shown.incomplete || lost.size() > 0
	// The excerpter saw the text without the lost part. Convert its offsets to offsets in the whole text.
	var pieces []span
	for _, p := range shown.pieces {
		pieces = append(pieces, span{p.start, min(p.end, lost.start)})
		pieces = append(pieces, span{max(p.start, lost.start) + lost.size(), p.end + lost.size()})
	}
	shown.pieces = joinSpans(pieces, 0)
	cutBetweenCharacters(s, shown.pieces)
	return s.render(shown.pieces, lost), shown
}

// render returns the text of pieces, with a marker in each gap.
func (s *spool) render(pieces []span, lost span) string {
	buffer := make([]byte, min(s.size, chunkSize)+1)
	copyPart := func(w io.Writer, part span) {
		io.CopyBuffer(w, io.NewSectionReader(s, part.start, part.size()), buffer)
	}
	newlinesIn := func(part span) (n int64) {
		copyPart(writerFunc(func(p []byte) { n += countNewlines(p) }), part)
		return n
	}
	var text strings.Builder
	text.Grow(int(max(0, s.excerpter.cost(pieces))))
	var countedTo, newlines int64 // newlines is the number of newlines before countedTo
	// lineAt returns the line number at an offset. The lost part cannot be read, so to get past it,
	// lineAt counts back from the end of the text.
	lineAt := func(offset int64) int64 {
		if countedTo <= lost.start && offset > lost.start {
			newlines = s.newlines - newlinesIn(span{offset, s.size})
		} else {
			newlines += newlinesIn(span{countedTo, offset})
		}
		countedTo = offset
		return newlines + 1
	}
	for i, piece := range pieces {
		if i > 0 {
			gap := span{pieces[i-1].end, piece.start}
			if !startsLine(s, gap.start) {
				text.WriteByte('\n')
			}
			text.WriteString(gapMarker(gap.size(), lineAt(gap.start), lineAt(gap.end-1)))
		}
		copyPart(&text, piece)
	}
	return text.String()
}

// save writes the text to a file, unless it is already in one. It returns the file's path and size.
// The path is "" if there is no file. err says why the file is missing or incomplete.
func (s *spool) save() (path string, size int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		s.startSaving()
	}
	path, err = s.file.publish()
	return path, s.file.size, err
}

// close closes the spool's file, if it has one, and removes the file unless save has returned its path.
func (s *spool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file.close()
}
