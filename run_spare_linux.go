package main

import (
	"fmt"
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
// wait for the filter before it ran its trap. A timeout command above a spared filter is spared
// too, since it would pass SIGTERM on to its whole process group.
func sparedFilters(members []processInfo, outputs []*os.File) (spared []processInfo) {
	// shellproxy catches SIGTERM. If /proc does not show even that, as in gVisor, it shows no traps.
	if self, _ := readProcess(os.Getpid()); !self.handlesTerm {
		return nil
	}
	byPID := map[int]processInfo{}
	readers := map[string][]processInfo{} // by stdin
	for _, p := range members {
		byPID[p.pid] = p
		input := descriptor(p.pid, 0)
		readers[input] = append(readers[input], p)
	}
	var safe []string // the pipes whose data reaches us alone
	for _, output := range outputs {
		control(output, func(fd int) error {
			safe = append(safe, descriptor(os.Getpid(), fd))
			return nil
		})
	}
	canSpare := func(p processInfo) bool {
		arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.pid))
		isFilter := filterPattern().Match(arguments) && !sideEffectPattern().Match(arguments)
		output := descriptor(p.pid, 1)
		isSafe := strings.HasPrefix(output, "pipe:") && slices.Contains(safe, output)
		return isFilter && isSafe && !byPID[p.parent].handlesTerm && p.parent != os.Getpid()
	}
	// Each round spares one more stage of each pipeline, from the last stage backwards.
	for count := -1; count < len(spared); {
		count = len(spared)
		for input, stage := range readers {
			filters := slices.DeleteFunc(slices.Clone(stage), func(p processInfo) bool { return !canSpare(p) })
			if !strings.HasPrefix(input, "pipe:") || len(filters) == 0 {
				continue
			}
			spared = append(spared, filters...)
			delete(readers, input)
			if len(filters) == len(stage) {
				safe = append(safe, input)
			}
		}
	}
	for _, filter := range spared {
		for p, ok := byPID[filter.parent]; ok; p, ok = byPID[p.parent] {
			if p.name == "timeout" {
				spared = append(spared, p)
			}
		}
	}
	return spared
}
