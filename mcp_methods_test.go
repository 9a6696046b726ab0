package main

import (
	"bytes"
	"context"
	"encoding/json"
	"testing"
)

// These tests cover the MCP methods. testdata/serve_*.txtar has whole conversations.

func TestMCPSendsNoProgressAfterACancellation(t *testing.T) {
	s := newSession(service{})
	ctx, cancel := context.WithCancel(context.Background())
	progress := s.progress(ctx, json.RawMessage(`"t"`))
	progress("before")
	cancel()
	progress("after")
	sent := string(bytes.Join(s.outbox.items, nil))
	contains(t, sent, "before")
	lacks(t, sent, "after")
}
