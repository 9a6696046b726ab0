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

// This file stores the whole text of a stream, in memory and in temporary files, and limits the
// disk space of those files. excerpt.go chooses which part of the text a result shows.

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
			text:        io.NewSectionReader(withoutLostPart{s, lost}, 0, s.size-lost.size()),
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

// Our temporary files must not fill the disk.
const (
	maxSavedFile  = 100 << 20
	maxSavedTotal = 1 << 30
	maxSavedAge   = 24 * time.Hour
	// rescanAfter is how long a listing of the temporary folder is reused. The folder may be huge.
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
	dir       string
	ownPrefix string // begins the name of each file that this process saves

	mu       sync.Mutex
	lastScan time.Time    // zero until the first file is made
	closed   []storedFile // the saved files that no shellproxy has open, oldest first
	writing  int64        // the bytes in the files that we have open
	total    int64        // writing, plus the bytes in closed
}

type storedFile struct {
	path string
	size int64
}

func newStore(dir string) *store {
	absolute, _ := filepath.Abs(dir) // a command may work elsewhere
	return &store{dir: cmp.Or(absolute, dir), ownPrefix: savedPrefix + randomWord() + "-"}
}

// script writes a command to a temporary file. The caller must close and remove the file.
func (s *store) script(suffix, text string) (*os.File, error) {
	s.scan()
	file, err := os.CreateTemp(s.dir, scriptPrefix+"*"+suffix)
	if err == nil {
		path := file.Name()
		_, err = file.WriteString(text)
		// The file stays open to mark it as in use. Reopen it for reading, since on Windows a shell
		// cannot read a file that is open for writing.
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

// list returns this user's temporary files whose names begin with one of the prefixes, oldest first.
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

// scan removes the files that are older than maxSavedAge, and adds up the sizes of the other saved
// files. It skips files that are in use, and does nothing within rescanAfter of the last scan.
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

// reserve makes room for n more bytes in an open file, by removing the oldest closed files if
// necessary. It reports whether there is room.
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

// release records that a file was closed. An empty path means that the file was removed. Otherwise
// the file stays until its space is needed.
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
	for _, info := range s.list(s.ownPrefix) {
		os.Remove(filepath.Join(s.dir, info.Name()))
	}
}

// A savedFile is a temporary file to which a spool writes its text.
type savedFile struct {
	store         *store
	file          *os.File // nil if none could be made, and after close
	size          int64
	publishedPath string // the path, once publish has returned it
	err           error  // why no more text can be appended
}

// create returns a new savedFile. If the file cannot be created, the err field says why.
func (s *store) create() *savedFile {
	s.scan()
	saved := &savedFile{store: s}
	saved.file, saved.err = os.CreateTemp(s.dir, s.ownPrefix+"*.txt")
	if saved.err == nil {
		markInUse(saved.file)
	}
	return saved
}

// append adds text to the file. If one of our size limits is reached, the file keeps the text that
// it has. If a write fails, as on a full disk, the file is removed at once, since other programs
// need the space.
func (f *savedFile) append(text []byte) {
	if f.err != nil {
		return
	}
	fits := clip(text, int(maxSavedFile-f.size))
	if !f.store.reserve(int64(len(fits))) {
		f.err = errStoreFull
		return
	}
	f.size += int64(len(fits))
	_, f.err = f.file.Write(fits)
	if f.err != nil {
		f.close()
	} else if len(fits) < len(text) {
		f.err = errSavedFileFull
	}
}

// publish returns the file's path, and makes close keep the file. The path is "" if there is no
// file. The error says why the file is missing or incomplete.
func (f *savedFile) publish() (string, error) {
	if f.size == 0 {
		return "", f.err
	}
	if _, err := os.Stat(f.file.Name()); err != nil {
		return "", err
	}
	f.publishedPath = f.file.Name()
	return f.publishedPath, f.err
}

// close closes the file, and removes it unless it was published. It may be called on nil, and more than once.
func (f *savedFile) close() {
	if f == nil || f.file == nil {
		return
	}
	f.file.Close()
	if f.publishedPath == "" {
		os.Remove(f.file.Name())
	}
	f.store.release(storedFile{f.publishedPath, f.size})
	f.file = nil
	f.size = 0
}
