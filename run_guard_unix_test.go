//go:build unix

package main

import (
	"slices"
	"testing"
	"time"
)

// These tests cover the guard.

// awaitGuard waits until the shellproxy with the given pid has started its guard. shells is the
// number of its other children.
func awaitGuard(t *testing.T, pid, shells int) {
	eventually(t, "the guard", func() bool {
		return len(childrenOf(pid)) > shells
	})
	time.Sleep(2 * guardAfter) // the guard receives the trees just after it starts
}

func TestRunGuardForgetsAFinishedTree(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	c := connect(t, w)
	c.result("run_command", args{"command": "child live job", "background": true})
	// This command gets a guard too, and then ends, leaving a daemon that is not ours to stop.
	id := c.begin("run_command", args{"command": "child live daemon >/dev/null 2>&1 & child await finish"})
	w.awaitAlive(t, "job", "daemon")
	awaitGuard(t, c.server.Process.Pid, 2)
	w.touch("finish")
	c.reply(id)
	children := childrenOf(c.server.Process.Pid)
	c.server.Process.Kill()
	eventually(t, "the guard and the job to end", func() bool {
		return !slices.ContainsFunc(must(listProcesses()), func(p processInfo) bool {
			return slices.ContainsFunc(children, func(child processInfo) bool { return child.identity == p.identity })
		})
	})
	holds(t, "the daemon is alive", isAlive(w.path("daemon")), w.path("daemon"))
}
