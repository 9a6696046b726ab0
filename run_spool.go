package main

import (
	"bytes"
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
	"unicode/utf8"
)

// This file keeps the whole of a stream's text, in memory and in temporary
// files. Which part of it a reply shows is chosen in run_excerpt.go.

// spoolChunk is the unit in which a spool holds memory, so that growing copies nothing.
const spoolChunk = 64 << 10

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

	file  *savedFile // nil until the text has to be saved
	named bool       // save has given out the file's path
}

// newSpool returns a spool whose memory is enough for an excerpt of limit bytes.
// That is at least maxReply, since a later read of a job may ask for as much.
func newSpool(files *store, limit int) *spool {
	chunks := max(limit, maxReply) / spoolChunk
	return &spool{store: files, headChunks: chunks/3 + 1, maxChunks: chunks + 3}
}

func (s *spool) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil && s.size+int64(len(text)) > int64(s.maxChunks)*spoolChunk {
		s.startSaving()
	}
	if s.file != nil {
		s.file.append(text)
	}
	s.size += int64(len(text))
	s.newlines += countNewlines(text)
	for rest := text; len(rest) > 0; {
		last := s.chunkWithRoom()
		n := min(len(rest), spoolChunk-len(*last))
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
	case len(s.chunks[n-1]) < spoolChunk:
	case n < s.maxChunks:
		s.chunks = append(s.chunks, make([]byte, 0, spoolChunk))
	default:
		oldest := s.chunks[s.headChunks]
		s.chunks = append(slices.Delete(s.chunks, s.headChunks, s.headChunks+1), oldest[:0])
		s.dropped += spoolChunk
	}
	return &s.chunks[len(s.chunks)-1]
}

func (s *spool) startSaving() {
	s.file = s.store.create()
	for _, chunk := range s.chunks {
		s.file.append(chunk)
	}
}

// A span is the bytes of a text from start up to end.
type span struct{ start, end int64 }

func (p span) size() int64 { return p.end - p.start }

// lost returns the part of the text that is neither in memory nor in the file.
// If there is none, it is the empty span at the text's end. It is at least a
// chunk long, so that an excerpt never takes it for a gap that is small enough
// to show.
func (s *spool) lost() span {
	s.mu.Lock()
	defer s.mu.Unlock()
	head := int64(s.headChunks) * spoolChunk
	if s.dropped == 0 || s.file.size >= head+s.dropped {
		return span{s.size, s.size}
	}
	return span{max(head, min(s.file.size, head+s.dropped-spoolChunk)), head + s.dropped}
}

// available returns the parts of the text that are not lost, in whole characters.
// The byte before a part can be read too, to see whether it starts a line.
func (s *spool) available() []span {
	lost := s.lost()
	if lost.size() == 0 {
		return []span{{0, s.size}}
	}
	before := s.bytes(span{lost.start - utf8.UTFMax, lost.start})
	after := s.bytes(span{lost.end + 1, lost.end + 1 + utf8.UTFMax})
	return []span{
		{0, lost.start - int64(len(before)-wholeCharacters(before))},
		{lost.end + 1 + int64(slices.IndexFunc(after, utf8.RuneStart)), s.size},
	}
}

func (s *spool) startsLine(offset int64) bool {
	return offset == 0 || string(s.bytes(span{offset - 1, offset})) == "\n"
}

// ReadAt reads the text as io.ReaderAt does. At a part that is lost it returns
// io.EOF.
func (s *spool) ReadAt(p []byte, offset int64) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	head := int64(s.headChunks) * spoolChunk
	for n < len(p) && err == nil {
		var got int
		switch at := offset + int64(n); {
		case at >= s.size:
			err = io.EOF
		case at < head || at >= head+s.dropped:
			if at >= head {
				at -= s.dropped
			}
			got = copy(p[n:], s.chunks[at/spoolChunk][at%spoolChunk:])
		case at < s.file.size:
			got, err = s.file.file.ReadAt(p[n:n+int(min(int64(len(p)-n), s.file.size-at))], at)
		default:
			err = io.EOF
		}
		n += got
	}
	return n, err
}

func (s *spool) reader(part span) io.Reader {
	return io.NewSectionReader(s, part.start, part.size())
}

// bytes returns a copy of a part of the text, up to where that is lost or ends.
func (s *spool) bytes(part span) []byte {
	text := make([]byte, part.size())
	n, _ := s.ReadAt(text, part.start)
	return text[:n]
}

// writeTo appends a part of the text to a string that is being built.
func (s *spool) writeTo(text *strings.Builder, part span) {
	if part.size() > 0 {
		io.CopyBuffer(text, s.reader(part), make([]byte, min(part.size(), spoolChunk)))
	}
}

// String returns the whole text, none of which may be lost.
func (s *spool) String() string {
	var text strings.Builder
	text.Grow(int(s.size))
	s.writeTo(&text, span{0, s.size})
	return text.String()
}

// beginning returns at most the first n bytes, ending between characters.
func (s *spool) beginning(n int) []byte {
	return clip(s.bytes(span{0, min(int64(n)+1, s.size)}), n)
}

// save puts the text in a file, if it is not yet in one. It returns the file's
// path, or "" if there is none, and the reason if the file is not whole.
func (s *spool) save() (path string, size int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		s.startSaving()
	}
	path, err = s.file.path()
	s.named = path != ""
	return path, s.file.size, err
}

// close ends the use of the spool. Its file, if it has one, is removed unless save has named it.
func (s *spool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.named:
		s.file.keep()
	case s.file != nil:
		s.file.remove()
	}
}

// equals reports whether two spools, to which nothing more is written, have the same text.
func (s *spool) equals(other *spool) bool {
	if s.size != other.size {
		return false
	}
	for at := int64(0); at < s.size; at += spoolChunk {
		part := span{at, min(at+spoolChunk, s.size)}
		if !bytes.Equal(s.bytes(part), other.bytes(part)) {
			return false
		}
	}
	return true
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

	mu      sync.Mutex
	scanned time.Time    // zero until the first file is made
	closed  []storedFile // of any shellproxy, oldest first
	writing int64        // the bytes in the files that we have open
	total   int64        // those, and the bytes in closed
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
	if !s.scanned.IsZero() && time.Since(s.scanned) < rescanAfter {
		return
	}
	s.scanned = time.Now()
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

// countKept accounts for a file that is no longer open, and may be removed to make room.
func (s *store) countKept(file storedFile) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing -= file.size
	s.closed = append(s.closed, file)
}

// countRemoved accounts for an open file that was removed.
func (s *store) countRemoved(size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing -= size
	s.total -= size
}

// removeOwn removes every file that this process saved.
func (s *store) removeOwn() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.scanned.IsZero() {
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
	err   error // why it takes no more text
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
		t.remove()
	} else if len(fits) < len(text) {
		t.err = errSavedFileFull
	}
}

// path returns the file's path, if there is one, and why it is not whole.
func (t *savedFile) path() (string, error) {
	if t.size == 0 {
		return "", t.err
	}
	if _, gone := os.Stat(t.file.Name()); gone != nil {
		return "", gone
	}
	return t.file.Name(), t.err
}

// keep closes the file, and leaves it for the caller to read.
func (t *savedFile) keep() {
	if t.file != nil {
		t.file.Close()
		t.store.countKept(storedFile{t.file.Name(), t.size})
		t.file = nil
		t.size = 0
	}
}

// remove closes the file and removes it.
func (t *savedFile) remove() {
	if t.file != nil {
		t.file.Close()
		os.Remove(t.file.Name())
		t.store.countRemoved(t.size)
		t.file = nil
		t.size = 0
	}
}
