package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Saved output must not fill the disk.
const (
	maxSavedFile  = 100 << 20
	maxSavedTotal = 1 << 30
	maxSavedAge   = 24 * time.Hour
)

const savedPrefix = "shellproxy-output-"

var errSavedFileFull = fmt.Errorf("a saved file holds %d MiB at most", maxSavedFile>>20)

// A store makes our temporary files, which only the user can read.
type store struct {
	dir  string
	own  string // begins the name of each file that this process saves
	used atomic.Bool
}

func newStore(dir string) *store {
	absolute, _ := filepath.Abs(dir) // a command may work elsewhere
	return &store{dir: cmp.Or(absolute, dir), own: savedPrefix + randomWord() + "-"}
}

// script writes a command to a file, which its caller removes.
func (s *store) script(suffix, text string) (path string, err error) {
	file, err := os.CreateTemp(s.dir, "shellproxy-command-*"+suffix)
	if err == nil {
		path = file.Name()
		_, err = file.WriteString(text)
		err = cmp.Or(err, file.Close())
	}
	if err != nil {
		err = fmt.Errorf("this command must run from a file, and none can be written in %q: %w; set TMPDIR (on Windows, TMP) to another folder", s.dir, withoutPath(err))
	}
	return path, err
}

// savedText is a stream's text on its way into a file. After an error it keeps
// what it has, and takes no more.
type savedText struct {
	store *store
	file  *os.File // nil if none could be made
	size  int64
	err   error
}

func (s *store) save(text []byte) *savedText {
	s.used.Store(true)
	saved := &savedText{store: s}
	saved.file, saved.err = os.CreateTemp(s.dir, s.own+"*.txt")
	saved.append(text)
	return saved
}

func (t *savedText) append(text []byte) {
	if t.err != nil {
		return
	}
	fits := clip(text, int(maxSavedFile-t.size))
	n, err := t.file.Write(fits)
	if t.size, t.err = t.size+int64(n), err; err == nil && len(fits) < len(text) {
		t.err = errSavedFileFull
	}
}

// finish returns the file's path, if there is one, and why it is not whole.
func (t *savedText) finish() (string, error) {
	if t.size == 0 {
		t.remove()
		return "", t.err
	}
	err := cmp.Or(t.err, t.file.Close())
	if _, gone := os.Stat(t.file.Name()); gone != nil {
		return "", gone
	}
	t.store.prune(filepath.Base(t.file.Name()))
	return t.file.Name(), err
}

func (t *savedText) remove() {
	if t.file != nil {
		t.file.Close()
		os.Remove(t.file.Name())
	}
}

// list returns this user's saved files whose names begin with prefix.
func (s *store) list(prefix string) (files []fs.FileInfo) {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if name := entry.Name(); !strings.HasPrefix(name, prefix) || !strings.HasSuffix(name, ".txt") {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && ownedByUser(info) {
			files = append(files, info)
		}
	}
	return files
}

// prune removes saved files that are too old or too many, but not the one named.
func (s *store) prune(spare string) {
	files := s.list(savedPrefix)
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, info := range files {
		total += info.Size()
		if info.Name() != spare && (total > maxSavedTotal || time.Since(info.ModTime()) > maxSavedAge) {
			os.Remove(filepath.Join(s.dir, info.Name()))
		}
	}
}

// removeOwn removes every file that this process saved.
func (s *store) removeOwn() {
	if !s.used.Load() {
		return
	}
	for _, info := range s.list(s.own) {
		os.Remove(filepath.Join(s.dir, info.Name()))
	}
}
