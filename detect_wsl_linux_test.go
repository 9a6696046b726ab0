package main

import (
	"bytes"
	"context"
	"os"
	"os/signal"
	"strings"
	"testing"
)

// asInWSL starts a request as on Windows, with a wsl.exe that is the rest of its
// command line. So the real guard, lifeline and framing run on the real Linux.
func asInWSL(t *testing.T, w workplace, req request) *job {
	need(t, "setsid")
	// As the program does. Started with &, the tests would pass on an ignored SIGINT.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt)
	t.Cleanup(func() { signal.Stop(signals) })
	check(os.WriteFile(w.path("wsl.exe"), []byte("#!/bin/sh\nshift; exec \"$@\"\n"), 0o700))
	vars := append(testVariables(string(w)), "PATH="+string(w)+":"+os.Getenv("PATH"))
	r := &runner{store: newStore(string(w)), warden: new(warden)}
	r.machine = machine{environment{"windows", vars}, func() (distribution, error) { return distribution{"Debian", true}, nil }}
	req.Shell, req.StripANSI, req.keepers = "wsl", true, []keeper{newCollector(r.store, maxReply)}
	return must(r.start(context.Background(), req))
}

func finished(j *job) result {
	<-j.done
	return j.take(0)[0]
}

// These tests are not parallel: a script that is being written while another
// test forks cannot be run.
func TestDetectWSLGuardRunsTheCommand(t *testing.T) {
	w := newWorkplace(t)
	check(os.Mkdir(w.path("a *b"), 0o700))
	res := finished(asInWSL(t, w, request{command: `echo "${PWD##*/}" 'q\n' $A; cat; echo e >&2; exit 7`, dir: "~/a *b", env: []string{"A=值"}}))
	equal(t, "result", [3]string{res.Stdout, res.Stderr, strings.Join(res.Notes, "")}, [3]string{"a *b q\\n 值\n", "e\n", ""})
	equal(t, "exit code", *res.ExitCode, 7)

	res = finished(asInWSL(t, w, request{command: "echo ran", dir: "/nowhere"}))
	equal(t, "in a missing directory", *res.ExitCode, statusFailed)
	contains(t, res.Stdout+"|"+res.Stderr, "|shellproxy: cannot work in /nowhere")

	res = finished(asInWSL(t, w, request{command: "kill -INT $$; echo ignored"}))
	equal(t, "after SIGINT", *res.ExitCode, 130)
}

func TestDetectWSLGuardPassesEveryByte(t *testing.T) {
	w := newWorkplace(t)
	input := []byte(".\n\\c%s -n\n")
	for i := range 3 * inputChunk {
		input = append(input, byte(i))
	}
	res := finished(asInWSL(t, w, request{command: "cat >got", dir: string(w), stdin: bytes.NewReader(input)}))
	equal(t, "exit code", *res.ExitCode, 0)
	equal(t, "input", string(must(os.ReadFile(w.path("got")))), string(input))
}

func TestDetectWSLGuardEndsTheTreeWithTheLifeline(t *testing.T) {
	w := newWorkplace(t)
	unread := bytes.NewReader(make([]byte, 1<<20))
	j := asInWSL(t, w, request{command: "child ignore - live stubborn & (setsid child live daemon &); child live plain", dir: string(w), stdin: unread})
	w.awaitAlive(t, "stubborn", "daemon", "plain")
	j.wires.input.hangUp() // and no signal of ours, which could not reach into WSL
	w.awaitGone(t, "stubborn", "daemon", "plain")
	equal(t, "exit code", *finished(j).ExitCode, 143)
}
