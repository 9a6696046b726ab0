package main

import (
	"fmt"
	"io"
	"os"
)

// maxTypedLine is what a terminal in line mode keeps of a line, on macOS.
const maxTypedLine = 1023

var errLongLine = fmt.Errorf("a terminal in line mode drops the end of a line over %d bytes; send shorter lines, use a file, or run without pty", maxTypedLine)

// A typist follows the text that is typed on a terminal.
type typist struct {
	column   int // bytes since the last Enter
	returned bool
}

// keys returns data with each newline, or CRLF, as Enter.
func (t *typist) keys(data []byte) []byte {
	keys := make([]byte, 0, len(data))
	for _, b := range data {
		if b != '\n' {
			keys = append(keys, b)
		} else if !t.returned {
			keys = append(keys, '\r')
		}
		t.step(b)
	}
	return keys
}

func (t *typist) step(b byte) {
	t.returned = b == '\r'
	switch t.column++; b {
	case '\r', '\n', 'C' - '@', 'D' - '@', 'U' - '@':
		t.column = 0
	case deleteByte:
		t.column = max(0, t.column-2)
	}
}

// overruns reports whether typing data would make a line too long for line mode.
func (t *typist) overruns(data []byte) bool {
	for _, b := range data {
		if t.step(b); t.column > maxTypedLine {
			return true
		}
	}
	return false
}

// checkTypable refuses, before anything runs, input with a line that a new
// terminal would cut. What cannot be read twice is checked as it is sent.
func checkTypable(source io.Reader) error {
	seeker, ok := source.(io.ReadSeeker)
	if file, isFile := source.(*os.File); !ok || isFile && !isRegular(file) {
		return nil
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	var t typist
	for buffer := make([]byte, readSize); err == nil; {
		var n int
		if n, err = seeker.Read(buffer); t.overruns(buffer[:n]) {
			return fmt.Errorf("stdin: %w", errLongLine)
		}
	}
	_, err = seeker.Seek(start, io.SeekStart)
	return err
}

func isRegular(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
