package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// These tests cover progress notifications.

func TestServeStreamsProgress(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	id := c.send("tools/call", args{
		"name": "run_command_stream", "arguments": args{"command": "child count 1 await a err two await b"},
		"_meta": args{"progressToken": "t"},
	})
	c.receive()
	equal(t, "first message", c.notifications[0].Params.Message, "[stdout] 1")
	w.touch("a")
	for c.notifications[len(c.notifications)-1].Params.Message != "two" { // an unfinished line comes as a heartbeat
		c.receive()
	}
	w.touch("b")
	contains(t, c.reply(id).text(), "[stdout] 1\n[stderr] two\n--- exit_code: 0 | ")
	for i, notice := range c.notifications {
		equal(t, "progress", notice.Params.Progress, i+1)
	}
}

func TestServeLiveLinesAreBounded(t *testing.T) {
	var live liveLines
	for line := range strings.Lines(numberedLines(50_000)) {
		live.add([]byte(line))
	}
	var sent string
	for batch := live.next(); batch != ""; batch = live.next() {
		holds(t, "the batch fits", len(batch) <= maxProgressBytes, batch)
		sent += batch + "\n"
	}
	var skipped int
	must(fmt.Sscanf(sent, "[... %d bytes skipped", &skipped))
	equal(t, "the rest", sent[strings.Index(sent, "\n")+1:], numberedLines(50_000)[skipped:])
}

func TestServeSendsAtMostTenProgressMessagesASecond(t *testing.T) {
	const wanted = 4
	sent := make(chan struct{}, 1<<20)
	c := &toolCall{call: new(call)}
	c.progress = func(string) {
		c.unsent.add([]byte("more\n")) // there is always a line to send
		sent <- struct{}{}
	}
	c.unsent.add([]byte("first\n"))
	began := time.Now()
	stop := c.reportProgress(nil)
	for range wanted {
		<-sent
	}
	stop()
	// A busy machine can only make this longer.
	holds(t, "four messages take 0.4 s or more", time.Since(began) >= wanted*time.Second/10, time.Since(began))
}
