package main

import (
	"sync"
	"time"
)

// This file has helpers for waiting on goroutines, which the rest of the program also uses.

// spawn runs work in a goroutine, and returns a channel that is closed when work returns.
func spawn(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		work()
		close(done) // not deferred: after a panic, a waiting goroutine must not continue and exit normally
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

// closesWithin waits up to limit for c to be closed, and reports whether it was.
func closesWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}

// A queue passes messages from any number of goroutines to one receiver, in order and in bounded
// memory.
type queue struct {
	limit int // put waits while size is greater than limit

	mu      sync.Mutex
	changed sync.Cond
	items   [][]byte
	size    int // the bytes of all items, including itemOverhead for each
	closed  bool
}

// itemOverhead is added to the size of each item, so that the number of tiny items is bounded too.
const itemOverhead = 128

func newQueue() *queue {
	q := &queue{limit: maxQueued}
	q.changed.L = &q.mu
	return q
}

// put adds an item, once there is room. If the queue is closed, it drops the item.
func (q *queue) put(item []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.size > q.limit && !q.closed {
		q.changed.Wait()
	}
	if !q.closed {
		q.items = append(q.items, item)
		q.size += len(item) + itemOverhead
		q.changed.Broadcast()
	}
}

// take waits for the oldest item. It reports false once the queue is closed and empty.
func (q *queue) take() (item []byte, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 {
		if q.closed {
			return nil, false
		}
		q.changed.Wait()
	}
	item = q.items[0]
	q.items[0] = nil // so that its memory can be freed
	q.items = q.items[1:]
	q.size -= len(item) + itemOverhead
	q.changed.Broadcast()
	return item, true
}

// close makes put drop further items. Items that are already in the queue can still be taken.
func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}
