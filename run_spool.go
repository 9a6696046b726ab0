package main

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file keeps the whole of a stream's text, in memory and in temporary
// files. Which part of it a reply shows is chosen in excerpt.go.

// A spool keeps one text in bounded memory. While the text is short, all of it
// is in memory. Once it is not, memory holds its beginning and its end, and a
// file holds the whole, as far as it can be saved. Its methods are safe for
// concurrent use. Its size and newlines can be read by its writer, and by anyone after the last write.
type spool struct {
	store *store

	mu       sync.Mutex
	size     int64
	newlines int64

	// The first headChunks of chunks are the text's beginning, and the others are
	// its end. Between the two, dropped bytes have left memory.
	chunks                [][]byte
	headChunks, maxChunks int
	dropped               int64

	file *savedFile // nil until the text has to be saved

	excerpter *excerpter // nil until the first cut
}

// newSpool returns a spool whose memory is enough for an excerpt of limit bytes.
// That is at least maxReply, since a later read of a job may ask for as much.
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

// chunkWithRoom returns the last chunk. If that is full, it adds one or reuses the oldest of the text's end.
func (s *spool) chunkWithRoom() *[]byte {
	switch n := len(s.chunks); {
	case n == 0:
		s.chunks = [][]byte{nil} // most texts are short, so the first grows as needed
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

// lost returns the part of the text that is neither in memory nor in the file.
// If there is none, it is the empty span at the text's end. It is at least a
// chunk long, so that an excerpt never takes it for a gap that is small enough
// to show.
func (s *spool) lost() span {
	s.mu.Lock()
	defer s.mu.Unlock()
	head := int64(s.headChunks) * chunkSize
	if s.dropped == 0 || s.file.size >= head+s.dropped {
		return span{s.size, s.size}
	}
	return span{max(head, min(s.file.size, head+s.dropped-chunkSize)), head + s.dropped}
}

// ReadAt reads the text as io.ReaderAt does. At a part that is lost it returns
// io.EOF.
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

// cut returns an excerpt of the text, to which nothing more may be written. margin
// is how many bytes at the start of each line are not the command's own.
func (s *spool) cut(options excerptOptions, margin int) (string, excerpt) {
	lost := s.lost()
	if lost.size() > 0 { // widen it to whole lines
		lost = span{lineEndNear(s, span{0, lost.start}), lineStartNear(s, span{lost.end + 1, s.size})}
	}
	if s.excerpter == nil {
		s.excerpter = &excerpter{
			text:    io.NewSectionReader(withoutLostPart{s, lost}, 0, s.size-lost.size()),
			margin:  margin,
			gapCost: int64(len("\n" + gapMarker(s.size, s.newlines+1, s.newlines+1))),
		}
	}
	if lost.size() > 0 && options.limit > 2*minExcerpt {
		options.limit -= s.excerpter.gapCost // the lost part may divide a piece
	}
	shown := s.excerpter.cut(options)
	shown.incomplete = shown.incomplete || lost.size() > 0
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
	var counted, newlines int64 // how many newlines come before the offset counted
	lineAt := func(offset int64) int64 {
		if counted <= lost.start && offset > lost.start {
			newlines = s.newlines - newlinesIn(span{offset, s.size})
		} else {
			newlines += newlinesIn(span{counted, offset})
		}
		counted = offset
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

// save puts the text in a file, if it is not yet in one. It returns the file's
// path, or "" if there is none, and the reason if the file is not whole.
func (s *spool) save() (path string, size int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		s.startSaving()
	}
	path, err = s.file.name()
	return path, s.file.size, err
}

// close ends the use of the spool. Its file, if it has one, is removed unless save has named it.
func (s *spool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file.close()
}

// Our temporary files must not fill the disk.
const (
	maxSavedFile  = 100 << 20
	maxSavedTotal = 1 << 30
	maxSavedAge   = 24 * time.Hour
	// rescanAfter is how long a listing of the folder is used. It may be huge.
	rescanAfter = 10 * time.Minute
)

const (
	savedPrefix  = "shellproxy-output-"
	scriptPrefix = "shellproxy-command-"
)

var (
	errSavedFileFull = fmt.Errorf("a saved file holds %d MiB at most", maxSavedFile>>20)
	errStoreFull     = fmt.Errorf("the unread output of jobs fills the %d GiB that may be saved", maxSavedTotal>>30)
)

// A store makes our temporary files, which only the user can read, and removes
// old ones to keep them all within maxSavedTotal. It never removes a file that
// some shellproxy still has open. It is safe for concurrent use.
type store struct {
	dir string
	own string // begins the name of each file that this process saves

	mu       sync.Mutex
	lastScan time.Time    // zero until the first file is made
	closed   []storedFile // of any shellproxy, oldest first
	writing  int64        // the bytes in the files that we have open
	total    int64        // those, and the bytes in closed
}

type storedFile struct {
	path string
	size int64
}

func newStore(dir string) *store {
	absolute, _ := filepath.Abs(dir) // a command may work elsewhere
	return &store{dir: cmp.Or(absolute, dir), own: savedPrefix + randomWord() + "-"}
}

// script writes a command to a file. Its caller closes and removes that.
func (s *store) script(suffix, text string) (*os.File, error) {
	s.scan()
	file, err := os.CreateTemp(s.dir, scriptPrefix+"*"+suffix)
	if err == nil {
		path := file.Name()
		_, err = file.WriteString(text)
		// It is kept open to mark it as in use, but on Windows a shell could not
		// read it while it is open for writing.
		err = cmp.Or(err, file.Close())
		if err == nil {
			file, err = os.Open(path)
		}
		if err == nil {
			markInUse(file)
			return file, nil
		}
		os.Remove(path)
	}
	return nil, fmt.Errorf("this command must run from a file, and none can be written in %q: %w; "+
		"set TMPDIR (on Windows, TMP) to another folder", s.dir, withoutPath(err))
}

// list returns this user's files whose names begin with a prefix, oldest first.
func (s *store) list(prefixes ...string) (files []fs.FileInfo) {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		name := []byte(entry.Name())
		if !startsWith(name, prefixes...) || !endsWith(name, ".txt", ".sh", ".cmd", ".ps1") {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && ownedByUser(info) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return files
}

// scan removes the files that are too old, and counts the others, unless that was done lately.
func (s *store) scan() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.lastScan.IsZero() && time.Since(s.lastScan) < rescanAfter {
		return
	}
	s.lastScan = time.Now()
	s.closed = nil
	s.total = s.writing
	for _, info := range s.list(savedPrefix, scriptPrefix) {
		switch path := filepath.Join(s.dir, info.Name()); {
		case isInUse(path):
		case time.Since(info.ModTime()) > maxSavedAge:
			os.Remove(path)
		case strings.HasPrefix(info.Name(), savedPrefix):
			s.closed = append(s.closed, storedFile{path, info.Size()})
			s.total += info.Size()
		}
	}
}

// reserve makes room for n more bytes in an open file, and reports whether it could.
func (s *store) reserve(n int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writing+n > maxSavedTotal {
		return false
	}
	s.writing += n
	s.total += n
	for s.total > maxSavedTotal {
		oldest := s.closed[0]
		s.closed = s.closed[1:]
		s.total -= oldest.size
		if !isInUse(oldest.path) {
			os.Remove(oldest.path)
		}
	}
	return true
}

// release accounts for a file that is no longer open. If it has a path, it stays until room is needed.
func (s *store) release(file storedFile) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing -= file.size
	s.total -= file.size
	if file.path != "" {
		s.closed = append(s.closed, file)
		s.total += file.size
	}
}

// removeOwn removes every file that this process saved.
func (s *store) removeOwn() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastScan.IsZero() {
		return
	}
	for _, info := range s.list(s.own) {
		os.Remove(filepath.Join(s.dir, info.Name()))
	}
}

// A savedFile is a text on its way into a temporary file.
type savedFile struct {
	store *store
	file  *os.File // nil if none could be made, and after close
	size  int64
	named string // its path, once that has been given out
	err   error  // why it takes no more text
}

// create begins a saved file. If none can be made, its err says why.
func (s *store) create() *savedFile {
	s.scan()
	saved := &savedFile{store: s}
	saved.file, saved.err = os.CreateTemp(s.dir, s.own+"*.txt")
	if saved.err == nil {
		markInUse(saved.file)
	}
	return saved
}

// append adds text to the file. At one of our limits the file keeps what it has.
// If the disk is full it is removed at once, since other programs need the room.
func (t *savedFile) append(text []byte) {
	if t.err != nil {
		return
	}
	fits := clip(text, int(maxSavedFile-t.size))
	if !t.store.reserve(int64(len(fits))) {
		t.err = errStoreFull
		return
	}
	t.size += int64(len(fits))
	_, t.err = t.file.Write(fits)
	if t.err != nil {
		t.close()
	} else if len(fits) < len(text) {
		t.err = errSavedFileFull
	}
}

// name gives out the file's path, if there is a file, and says why the file is not whole.
func (t *savedFile) name() (string, error) {
	if t.size == 0 {
		return "", t.err
	}
	if _, gone := os.Stat(t.file.Name()); gone != nil {
		return "", gone
	}
	t.named = t.file.Name()
	return t.named, t.err
}

// close closes the file, and removes it unless it is named. It may be called on nil, and more than once.
func (t *savedFile) close() {
	if t == nil || t.file == nil {
		return
	}
	t.file.Close()
	if t.named == "" {
		os.Remove(t.file.Name())
	}
	t.store.release(storedFile{t.named, t.size})
	t.file = nil
	t.size = 0
}
