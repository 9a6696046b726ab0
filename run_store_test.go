package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// These tests cover our temporary files.

func TestRunStoreRemovesOnlyItsOwnFiles(t *testing.T) {
	files := newStore(t.TempDir())
	create := func(name string, size int64, age time.Duration) string {
		path := filepath.Join(files.dir, name)
		check(os.WriteFile(path, nil, 0o600))
		check(os.Truncate(path, size))
		check(os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
		return path
	}
	stays := map[string]bool{
		create(savedPrefix+"old.txt", 1, maxSavedAge+time.Hour): false,
		create(savedPrefix+"new.txt", 1, time.Minute):           true,
		create(scriptPrefix+"old.sh", 1, maxSavedAge+time.Hour): false,
		create("shellproxy-notes.txt", 1, 2*maxSavedAge):        true,
	}
	if !onWindows { // on Windows these files would not be sparse
		stays[create(savedPrefix+"big.txt", maxSavedTotal/2, time.Hour)] = true
		stays[create(savedPrefix+"beyond.txt", maxSavedTotal/2, 2*time.Hour)] = false
	}
	other := newStore(files.dir)
	other.lastScan = time.Now()
	open := other.create() // like the file of an idle job in another shellproxy
	defer open.close()
	check(os.Chtimes(open.file.Name(), time.Time{}, time.Now().Add(-2*maxSavedAge)))
	stays[open.file.Name()] = true

	file := files.create()
	file.append([]byte("text"))
	own := must(file.publish())
	file.close()
	holds(t, "the new file exists", exists(own), own)
	stays[create(savedPrefix+"later.txt", 1, 2*maxSavedAge)] = true // the folder is not listed again so soon
	files.create().close()
	files.removeOwn()
	stays[own] = false
	for path, want := range stays {
		equal(t, path, exists(path), want)
	}
}

func TestRunSavedFileHasACap(t *testing.T) {
	o := testOutput(t, numberedLines(1000))
	o.cleaners[stdout].flush()
	o.unread[stdout].save()
	o.unread[stdout].file.size = maxSavedFile - 4 // as if it were almost full
	o.write(stdout, []byte("中文\n"))
	res := readCut(o, 0, 1000)
	equal(t, "file", string(must(os.ReadFile(res.StdoutFile))), numberedLines(1000)+"中")
	contains(t, strings.Join(res.Notes, ""), "Only the first", "100 MiB")
}

func TestRunStoreBoundsUnreadOutput(t *testing.T) {
	files := newStore(t.TempDir())
	saved := func(text string) *savedFile {
		file := files.create()
		file.append([]byte(text))
		t.Cleanup(func() { file.close() })
		return file
	}
	read := saved("read")
	readPath := must(read.publish())
	read.close()
	unread := saved("unread")
	holds(t, "there is room for the rest", files.reserve(maxSavedTotal-int64(len("unread"))), files.writing) // as if for other jobs
	holds(t, "the closed file is gone", !exists(readPath), readPath)
	holds(t, "the open file exists", exists(unread.file.Name()), unread.file.Name())
	equal(t, "one more", saved("x").err, errStoreFull)
	unread.close()
	equal(t, "once some is read", saved("x").err, nil)
}

func TestRunRemovesASavedFileWhenTheDiskIsFull(t *testing.T) {
	o := testOutput(t, numberedLines(200_000))
	o.unread[stdout].file.file.Close() // so that the next write fails
	o.write(stdout, []byte(numberedLines(1000)))
	equal(t, "files", len(must(os.ReadDir(o.store.dir))), 0)
	res := readCut(o, 0, 1000)
	checkExcerpt(t, res.Stdout, numberedLines(200_000)+numberedLines(1000))
	equal(t, "file", res.StdoutFile, "")
	contains(t, strings.Join(res.Notes, ""), "The whole stdout could not be saved")
}
