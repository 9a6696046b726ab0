package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file makes our temporary files, and limits their age and their disk space.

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
	if time.Since(s.lastScan) < rescanAfter {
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
	if file.path == "" {
		s.total -= file.size
	} else {
		s.closed = append(s.closed, file)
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
