//go:build unix

package main

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"
)

// awaitGuard waits until the shellproxy pid has started its guard, beside as many shells.
func awaitGuard(t *testing.T, pid, shells int) {
	eventually(t, "the guard", func() bool {
		return len(slices.DeleteFunc(must(listProcesses()), func(p listed) bool { return p.parent != pid })) > shells
	})
	time.Sleep(2 * guardAfter) // it is told of the trees just after it starts
}

// No signal is sent here: the list is made up.
func TestRunTreeMembers(t *testing.T) {
	const shell = 1 << 24 // beyond any real pid
	process := func(pid, parent, session int, markers ...string) listed {
		return listed{identity: identity{pid, "then"}, parent: parent, group: session, session: session, markers: markers}
	}
	ownGroup := process(shell+9, shell, shell, "M")
	ownGroup.group = syscall.Getpgrp()
	all := []listed{
		process(shell, 1, shell),
		process(shell+1, 1, shell),               // an orphan in the session
		process(shell+2, 1, shell+2, "out", "M"), // a daemon with the marker
		process(shell+3, shell+2, shell+3),       // its child, with nothing
		process(shell+4, 1, shell+4),             // known from before
		process(shell+5, 1, shell+5, "other"),    // a stranger with a known pid
		process(0, 0, shell, "M"), process(1, 0, shell, "M"), process(os.Getpid(), shell, shell, "M"), ownGroup,
	}
	before := []listed{all[4], {identity: identity{shell + 5, "earlier"}}}
	members := func(t tree) string {
		var offsets []int
		for _, p := range t.members(all, before) {
			offsets = append(offsets, p.pid-shell)
		}
		slices.Sort(offsets)
		return fmt.Sprint(offsets)
	}
	equal(t, "members", members(tree{shell, "M", false}), "[0 1 2 3 4]")
	equal(t, "once the shell's pid is a stranger's", members(tree{shell, "M", true}), "[2 3 4]")
}

func TestRunResultFileKeepsItsOwner(t *testing.T) {
	const stranger = 54321
	w := newWorkplace(t)
	w.touch("result")
	if os.Chown(w.path("result"), stranger, stranger) != nil {
		t.Skip("only root can give a file away")
	}
	check(w.command("run", "--file", "result", "true").Run())
	stat := must(os.Stat(w.path("result"))).Sys().(*syscall.Stat_t)
	equal(t, "owner, group and content", fmt.Sprint(stat.Uid, stat.Gid, stat.Size > 0), fmt.Sprint(stranger, stranger, true))
}

func TestConfigInAClosedHomeIsMissing(t *testing.T) {
	w := newWorkplace(t)
	check(os.Mkdir(w.path("home"), 0))
	conf, err := loadConfig(environment{vars: []string{"HOME=" + w.path("home")}})
	equal(t, "error", err, nil)
	equal(t, "settings", conf.settings, defaultSettings())
}
