package main

import "time"

// This file has the ways in which goroutines wait for each other, here and in
// the families above.

// spawn runs work in a goroutine, and returns a channel that its end closes.
func spawn(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// closesWithin waits for c to be closed, but for no longer than limit.
func closesWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}

// after is time.After, for a limit in which 0 means none.
func after(limit time.Duration) <-chan time.Time {
	if limit == 0 {
		return nil
	}
	return time.After(limit)
}
