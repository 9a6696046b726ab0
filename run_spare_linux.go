package main

import (
	"os"
	"slices"
	"strings"
)

// This file decides which processes a stop leaves until last. A filter, such as tail in
// `make | tail`, holds its output back until its input ends, so SIGTERM would lose that output.

var (
	// filterPattern matches the command line of a program that only turns its input into output.
	// sed and awk are not listed, since they can run commands.
	filterPattern = lazyPattern(`^([^\x00]*/)?(tail|head|[ef]?grep|rg|sort|uniq|cut|tr|wc|cat|tac|nl|column|jq)\x00`)
	// sideEffectPattern matches the arguments with which such a program writes a file, or runs a command.
	sideEffectPattern = lazyPattern(`(?s)^[^\x00]*(sort.*\x00(-[a-zA-Z]*o|--[oc])|uniq.*\x00[^-\d\x00]|rg.*\x00--pre)`)
)

// sparedFilters returns the members of a tree that can be left running while the rest is stopped.
// outputs are our ends of the command's pipes.
//
// A filter is spared if its output reaches us alone, through other spared filters, and if SIGTERM
// will kill its shell. A shell that survived would take the filter's end for success, or would
// wait for the filter before it ran its trap.
//
// A timeout command is spared too. It would pass SIGTERM on to its whole process group, which
// would end the filters and interrupt a trap. It exits when its child does.
func sparedFilters(members []processInfo, outputs []*outputPipe) []processInfo {
	// shellproxy catches SIGTERM. If /proc does not show even that, as in gVisor, it shows no traps.
	self, _ := readProcess(os.Getpid())
	hasTrap := map[int]bool{self.pid: true} // so that the shell itself is never taken for a filter
	readers := map[string][]processInfo{}   // by stdin
	for _, p := range members {
		hasTrap[p.pid] = p.handlesTerm
		input := descriptor(p.pid, 0)
		readers[input] = append(readers[input], p)
	}
	var mustStop func(p processInfo, stagesBefore int) bool
	mustStop = func(p processInfo, stagesBefore int) bool {
		arguments, _ := os.ReadFile(procDir(p.pid) + "/cmdline")
		isFilter := filterPattern().Match(arguments) && !sideEffectPattern().Match(arguments) &&
			strings.HasPrefix(descriptor(p.pid, 0), "pipe:")
		if !isFilter || !self.handlesTerm || hasTrap[p.parent] || stagesBefore > len(members) { // pipes can form a loop
			return true
		}
		next := readers[descriptor(p.pid, 1)]
		if next == nil {
			return !writesToOneOf(p, outputs)
		}
		return slices.ContainsFunc(next, func(reader processInfo) bool { return mustStop(reader, stagesBefore+1) })
	}
	return slices.DeleteFunc(slices.Clone(members), func(p processInfo) bool {
		return readStat(procDir(p.pid)).name != "timeout" && mustStop(p, 0)
	})
}

// writesToOneOf reports whether a process's stdout is one of the pipes.
func writesToOneOf(p processInfo, pipes []*outputPipe) bool {
	written, _ := os.Stat(procDir(p.pid) + "/fd/1")
	return slices.ContainsFunc(pipes, func(pipe *outputPipe) bool {
		ours, _ := pipe.file.Stat()
		return os.SameFile(written, ours)
	})
}
