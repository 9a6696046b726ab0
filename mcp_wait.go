package main

import (
	"sync"
	"time"
)

// This file has the ways in which goroutines wait for each other, here and in
// the families above.

// spawn runs work in a goroutine, and returns a channel that its end closes.
func spawn(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		work()
		close(done) // not deferred: after a panic, whoever waits must not go on to exit normally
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

// A queue passes items from some goroutines to another, in bounded memory.
type queue[T any] struct {
	limit int // put waits while the items have more bytes than this

	mu      sync.Mutex
	changed sync.Cond
	items   []queued[T]
	size    int
	closed  bool
}

type queued[T any] struct {
	item T
	size int
}

// itemMemory is what an item costs beside its bytes, so that tiny ones are bounded too.
const itemMemory = 128

func newQueue[T any](limit int) *queue[T] {
	q := &queue[T]{limit: limit}
	q.changed.L = &q.mu
	return q
}

// put adds an item of size bytes, once there is room. If the queue is closed, it drops the item.
func (q *queue[T]) put(item T, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.size > q.limit && !q.closed {
		q.changed.Wait()
	}
	if !q.closed {
		q.items = append(q.items, queued[T]{item, size + itemMemory})
		q.size += size + itemMemory
		q.changed.Broadcast()
	}
}

// take waits for the oldest item. It reports false once the queue is closed and empty.
func (q *queue[T]) take() (item T, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 {
		if q.closed {
			return item, false
		}
		q.changed.Wait()
	}
	first := q.items[0]
	q.items[0] = queued[T]{} // so that its memory can be freed
	q.items = q.items[1:]
	q.size -= first.size
	q.changed.Broadcast()
	return first.item, true
}

// close lets no more items in. Those that are there can still be taken.
func (q *queue[T]) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}
