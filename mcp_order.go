package main

import (
	"context"
	"sync"
)

// A turn is a call's place among those that must begin in the order in which
// they arrived.
type turn struct {
	ahead <-chan struct{} // closed when the call before has let this one go; nil if there is none
	leave func()          // lets the next call go; may be called again
}

// wait returns nil once the call may go, or the error of ctx if that has ended.
func (t turn) wait(ctx context.Context) error {
	if t.ahead != nil {
		select {
		case <-t.ahead:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// queues hold calls in order, each under its own key.
type queues struct {
	mu   sync.Mutex
	last map[string]chan struct{}
}

func (q *queues) join(key string) turn {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.last == nil {
		q.last = make(map[string]chan struct{})
	}
	ahead, mine := q.last[key], make(chan struct{})
	q.last[key] = mine
	return turn{ahead, sync.OnceFunc(func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if close(mine); q.last[key] == mine {
			delete(q.last, key)
		}
	})}
}
