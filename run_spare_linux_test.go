package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// These tests cover which filters a stop spares, and that sparing them does no harm.

// stopOnceWaiting runs a command in w, and stops it once each of the programs is waiting. In the
// command, HUNG stands for a program that prints the line ": >ran" and then hangs. stopOnceWaiting
// returns the command's stdout, and fails the test if a process is suspended during the stop.
func stopOnceWaiting(t *testing.T, w workplace, command string, programs ...string) string {
	command = strings.ReplaceAll(command, "HUNG", `child out ':\x20\x3eran\n' live alive`)
	var printed bytes.Buffer
	cmd := w.command("run", "--output", "text", "--timeout", "0", command)
	cmd.Stdout = &printed
	cmd.Stderr = nil
	check(cmd.Start())
	w.awaitAlive(t, "alive")
	// states returns a word such as tail:S for each process that works in w.
	states := func() (words []string) {
		for _, p := range must(listProcesses()) {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.pid))
			dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", p.pid))
			if _, rest, ok := strings.Cut(string(stat), ") "); ok && dir == string(w) {
				words = append(words, readStat(procDir(p.pid)).name+":"+rest[:1])
			}
		}
		return words
	}
	for _, program := range programs {
		eventually(t, program+" to wait", func() bool { return slices.Contains(states(), program+":S") })
	}
	check(cmd.Process.Signal(syscall.SIGTERM))
	for exited := spawn(func() { cmd.Wait() }); !closesWithin(exited, 20*time.Millisecond); {
		lacks(t, strings.Join(states(), " "), ":T")
	}
	return printed.String()
}

func TestRunStopShowsWhatAFilterHolds(t *testing.T) {
	if self, _ := readProcess(os.Getpid()); !self.handlesTerm {
		t.Skip("this system does not show signal handlers")
	}
	for _, command := range []string{
		"HUNG 2>&1 | tail -40 && touch ran",
		"HUNG | grep . | sort | tail && touch ran",
		`timeout 600 sh -c "HUNG | tail; touch ran"; touch ran`,
		"set -m; HUNG | tail; touch ran",
		"(trap '' TERM; HUNG) | tail",
		"HUNG | tail & wait",
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			w := newWorkplace(t)
			equal(t, "stdout", stopOnceWaiting(t, w, command, "tail"), ": >ran\n")
			w.hasFile(t, "ran", false)
		})
	}
}

func TestRunStopLetsNothingActOnAFiltersOutput(t *testing.T) {
	for _, command := range []string{
		"HUNG | tail | sed e",
		"HUNG | tail | (trap '' TERM; sh)",
		"HUNG | tail | sort -o ran",
		"HUNG | tail | cat >copy",
		`trap 'eval "$x"' TERM; x=$(HUNG | tail -1)`,
		"trap : TERM; HUNG | tail && touch ran",
		"set -m; trap : TERM; HUNG | tail && touch ran",
		`sh -c "trap : TERM; HUNG | tail && touch ran" | cat`,
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			w := newWorkplace(t)
			stopOnceWaiting(t, w, command, "tail")
			for _, name := range []string{"ran", "copy"} {
				text, err := os.ReadFile(w.path(name))
				mayBeEmpty := name == "copy" || strings.Contains(command, "sort -o")
				holds(t, "no file "+name, err != nil || mayBeEmpty && len(text) == 0, text)
			}
		})
	}
}

func TestRunStopRunsATrapThoughAFilterWaits(t *testing.T) {
	for _, command := range []string{
		"trap 'touch cleaned' EXIT INT TERM; x=$(HUNG | tail -1)",
		"trap 'touch cleaned' EXIT; HUNG | tail",
		`timeout 600 bash -c "trap 'sleep .1 && touch cleaned' EXIT; HUNG | tail"`,
		`sh -c "trap 'touch cleaned' TERM; HUNG | tail" | cat`,
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			w := newWorkplace(t)
			stopOnceWaiting(t, w, command, "tail")
			w.hasFile(t, "cleaned", true)
		})
	}
}

func TestPatternsOfFilters(t *testing.T) {
	checkExamples(t, []patternExample{
		{filterPattern, "/usr/bin/tail\x00-40\x00", "sed\x00e\x00"},
		{sideEffectPattern, "sort\x00-uo\x00data\x00", "sort\x00-k2\x00"},
		{sideEffectPattern, "uniq\x00-\x00data\x00", "uniq\x00-f\x002\x00"},
	})
}
