package main

import (
	"context"
	"io"
	"sync"
)

// strip cleans stdin to its end. At a signal it still prints the rows that it holds.
func (h host) strip(s settings) (int, error) {
	widenPipe(h.stdin)
	var failed error
	_, cause := h.supervised(func(ctx context.Context, out *outlet) {
		clean := newCleaner(out, cleanOptions{strip: s.StripANSI, oem: systemCodePage()})
		var busy sync.Mutex
		// A read of our stdin cannot be interrupted. If it is left waiting, we exit.
		reading := spawn(func() {
			for buffer := make([]byte, maxPipe/4); ; {
				n, err := h.stdin.Read(buffer)
				busy.Lock()
				clean.Write(buffer[:n])
				if err != io.EOF {
					failed = err
				}
				if busy.Unlock(); err != nil {
					return
				}
			}
		})
		select {
		case <-reading:
		case <-ctx.Done():
		}
		busy.Lock() // for good
		clean.end()
	})
	if cause != nil {
		return statusAfter(cause)
	}
	return 0, failed
}
