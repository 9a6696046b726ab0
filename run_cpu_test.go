package main

import (
	"testing"
	"time"
)

// These tests cover the note on whether a silent command is busy or waiting.

func TestRunDescribesTheUseOfTheCPU(t *testing.T) {
	const ms = time.Millisecond
	shell := cpuUse{pid: 10, name: "bash"}
	child := func(name string, used time.Duration, isRunnable bool) []cpuUse {
		return []cpuUse{shell, {pid: 11, parent: 10, name: name, used: used, isRunnable: isRunnable}}
	}
	for want, samples := range map[string][2][]cpuUse{
		"busy: using the CPU (compile).": {child("compile", 5000*ms, false), child("compile", 5900*ms, false)},
		"busy: using the CPU (starved).": {child("starved", 0, true), child("starved", 0, true)},
		"waiting (curl)":                 {child("curl", 5000*ms, false), child("curl", 5010*ms, false)},
		"waiting (woken)":                {child("woken", 0, false), child("woken", 0, true)},
	} {
		contains(t, describeCPU(samples[0], samples[1], time.Second, 8*time.Second), "Silent for 8 s, and "+want)
	}
}

func TestServeSaysWhetherASilentCommandIsBusy(t *testing.T) {
	linuxOnly(t)
	t.Parallel()
	c := connect(t, newWorkplace(t))
	begin := func(command string, a args) int {
		a["command"] = command
		return c.begin("run_command", a)
	}
	for id, want := range map[int]string{
		begin("while :; do nice sleep 0; done", args{"wait_seconds": 8}): "busy",
		begin("sleep 100; :", args{"wait_seconds": 8}):                   "waiting (sleep)",
		begin("sleep 100; :", args{"timeout_seconds": 8}):                "waiting (sleep)",

		begin("sleep 100", args{"wait_seconds": 1}):                                   "",
		begin("while sleep .2; do echo; done", args{"wait_seconds": 8}):               "",
		begin("printf 'Go on? '; read -r", args{"until": "never", "wait_seconds": 8}): "",
		begin("sleep 6", args{"wait_seconds": 50}):                                    "",
	} {
		if said := notesOf(c.resultOf(id)); want == "" {
			lacks(t, said, "CPU")
		} else {
			contains(t, said, want)
		}
	}
}
