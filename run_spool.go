package main

import (
	"io"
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

	// chunks[:headChunks] is the beginning of the text. The other chunks are a ring that holds its
	// end: once there are maxChunks, a new chunk takes the place of the oldest.
	chunks                [][]byte
	headChunks, maxChunks int64

	file *savedFile // nil until the text has to be saved

	excerpter *excerpter // nil until the first cut
}

// newSpool returns a spool with enough memory for an excerpt of limit bytes. A limit below maxReply
// is raised to maxReply, since a later read of a job may ask for that much.
func newSpool(files *store, limit int) *spool {
	chunks := int64(max(limit, maxReply) / chunkSize)
	return &spool{store: files, headChunks: chunks/3 + 1, maxChunks: chunks + 3}
}

func (s *spool) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil && s.size+int64(len(text)) > s.maxChunks*chunkSize {
		s.startSaving()
	}
	if s.file != nil {
		s.file.append(text)
	}
	s.newlines += countNewlines(text)
	for rest := text; len(rest) > 0; {
		i := s.chunkIndex(s.size)
		if i == len(s.chunks) { // most texts are short, so the first chunk grows as needed
			s.chunks = append(s.chunks, make([]byte, 0, min(s.size, chunkSize)))
		}
		used := int(s.size % chunkSize)
		n := min(len(rest), chunkSize-used)
		s.chunks[i] = append(s.chunks[i][:used], rest[:n]...)
		s.size += int64(n)
		rest = rest[n:]
	}
	return len(text), nil
}

// chunkIndex returns the index of the chunk for an offset in the text.
func (s *spool) chunkIndex(offset int64) int {
	i := offset / chunkSize
	if i >= s.maxChunks {
		i = s.headChunks + (i-s.headChunks)%(s.maxChunks-s.headChunks)
	}
	return int(i)
}

// dropped returns the part of the text that is no longer in memory. If there is none, its size is 0 or less.
func (s *spool) dropped() span {
	excess := (s.size+chunkSize-1)/chunkSize - s.maxChunks
	return span{s.headChunks * chunkSize, (s.headChunks + excess) * chunkSize}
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
	dropped := s.dropped()
	if dropped.size() <= 0 || s.file.size >= dropped.end {
		return span{s.size, s.size}
	}
	return span{max(dropped.start, min(s.file.size, dropped.end-chunkSize)), dropped.end}
}

// ReadAt implements io.ReaderAt. It returns io.EOF when it reaches the lost part.
func (s *spool) ReadAt(p []byte, offset int64) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dropped := s.dropped()
	for n < len(p) {
		var got int
		switch at := offset + int64(n); {
		case at >= s.size:
		case at < dropped.start || at >= dropped.end:
			got = copy(p[n:], s.chunks[s.chunkIndex(at)][at%chunkSize:])
		default:
			got, _ = s.file.file.ReadAt(p[n:], at)
		}
		if got == 0 {
			return n, io.EOF
		}
		n += got
	}
	return n, nil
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
