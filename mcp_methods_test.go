package main

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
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
	s.outbox.close()
	sent := string(bytes.Join(slices.Collect(s.outbox.all), nil))
	contains(t, sent, "before")
	lacks(t, sent, "after")
}
