package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	// maxLinks is how many symbolic links are followed, as in Linux.
	maxLinks = 40
	// readerPatience is how long a result waits for a FIFO to get a reader.
	readerPatience = 10 * time.Second
)

// A resultFile is where --file puts the JSON result. With no path it is nowhere.
type resultFile struct {
	path string
	host host
}

// check finds out, before the command runs, whether write is going to fail.
func (f resultFile) check() error {
	if f.path == "" {
		return nil
	}
	info, err := os.Stat(f.path)
	if err == nil {
		if f.ownStream(info) != nil || info.Mode()&fs.ModeNamedPipe != 0 { // opening a FIFO would end its reader
			return nil
		}
		var file *os.File
		if file, err = os.OpenFile(f.path, os.O_WRONLY, 0); err != nil || file.Close() != nil || !info.Mode().IsRegular() {
			return f.explain(err)
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return f.explain(err)
	}
	draft, _, err := f.draft(0o600)
	if err == nil {
		draft.Close()
		os.Remove(draft.Name())
	}
	return f.explain(err)
}

func (f resultFile) write(res result) error {
	if f.path == "" {
		return nil
	}
	data := encodeJSON(res, "  ")
	info, err := os.Stat(f.path)
	switch {
	case err != nil:
		err = f.replace(data, nil)
	case f.ownStream(info) != nil:
		_, err = f.ownStream(info).Write(data)
	case info.Mode().IsRegular():
		err = f.replace(data, info)
	default:
		err = f.writeInto(data)
	}
	return f.explain(err)
}

func (f resultFile) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write the result to %q: %w; name a file in a folder that exists and is writable", f.path, withoutPath(err))
}

// ownStream returns our stdout or stderr, if the file is that: replacing it
// would lose what we print.
func (f resultFile) ownStream(info fs.FileInfo) *os.File {
	for _, file := range []*os.File{f.host.stdout, f.host.stderr} {
		if own, err := file.Stat(); err == nil && info.Mode()&fs.ModeDevice == 0 && os.SameFile(info, own) {
			return file
		}
	}
	return nil
}

// replace puts a whole new file in the place of old, which may be nil, so that
// a reader never sees half a result.
func (f resultFile) replace(data []byte, old fs.FileInfo) error {
	mode := fs.FileMode(0o666)
	if old != nil {
		mode = old.Mode().Perm()
	}
	draft, target, err := f.draft(mode)
	if err != nil {
		return err
	}
	if _, err = draft.Write(data); err == nil && old != nil {
		keepOwner(draft, old)
		err = draft.Chmod(mode) // the umask has taken from it
	}
	if err = cmp.Or(err, draft.Close()); err == nil {
		err = os.Rename(draft.Name(), target)
	}
	if err != nil {
		os.Remove(draft.Name())
	}
	return err
}

// draft makes a new file beside the target: the path with its links followed,
// even to a file that is not there yet.
func (f resultFile) draft(mode fs.FileMode) (draft *os.File, target string, err error) {
	target = f.path
	for range maxLinks {
		link, err := os.Readlink(target)
		if err != nil {
			break
		}
		if dir, _ := filepath.Split(target); !filepath.IsAbs(link) {
			link = dir + link // not Join, which would cancel ".." against a linked folder
		}
		target = link
	}
	dir, _ := filepath.Split(target)
	draft, err = os.OpenFile(dir+".shellproxy-"+randomWord(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	return draft, target, err
}

// writeInto writes to a device or a FIFO.
func (f resultFile) writeInto(data []byte) error {
	var file *os.File
	var err error
	opened := spawn(func() { file, err = os.OpenFile(f.path, os.O_WRONLY, 0) }) // if it is left waiting, we exit
	if !closesWithin(opened, readerPatience) {
		return fmt.Errorf("nothing opened it for reading within %v", readerPatience)
	}
	if err != nil {
		return err
	}
	_, failed := file.Write(data)
	return cmp.Or(failed, file.Close())
}
