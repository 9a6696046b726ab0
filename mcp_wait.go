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

// after is like time.After, but a limit of 0 means no limit: the result is nil, which blocks
// forever.
func after(limit time.Duration) <-chan time.Time {
	if limit == 0 {
		return nil
	}
	return time.After(limit)
}

// A queue passes items from any number of goroutines to one receiver, in order and in bounded
// memory.
type queue[T any] struct {
	limit int // put waits while size is greater than limit

	mu      sync.Mutex
	changed sync.Cond
	items   []queued[T]
	size    int // the bytes of all items, including itemOverhead for each
	closed  bool
}

type queued[T any] struct {
	item T
	size int
}

// itemOverhead is added to the size of each item, so that the number of tiny items is bounded too.
const itemOverhead = 128

func newQueue[T any](limit int) *queue[T] {
	q := &queue[T]{limit: limit}
	q.changed.L = &q.mu
	return q
}

// put adds an item of size bytes, once there is room. It reports false if the queue is closed.
func (q *queue[T]) put(item T, size int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.size > q.limit && !q.closed {
		q.changed.Wait()
	}
	if !q.closed {
		q.items = append(q.items, queued[T]{item, size + itemOverhead})
		q.size += size + itemOverhead
		q.changed.Broadcast()
	}
	return !q.closed
}

// all yields each item as it comes, until the queue is closed and empty.
func (q *queue[T]) all(yield func(T) bool) {
	for item, ok := q.take(); ok && yield(item); item, ok = q.take() {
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

// close makes put refuse further items. Items that are already in the queue can still be taken.
func (q *queue[T]) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}
