package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file tells whether a silent command is busy or waiting, as a person would by looking at top.
// It compares two samples of the command's processes. Only Linux gives such samples.

const (
	// longSilence is how long a command must be silent before a note describes its use of the CPU.
	longSilence = 5 * time.Second
	// The first sample is taken cpuInterval before the end of a wait, or at its start if the wait is
	// shorter. Below minCPUInterval, the kernel's counts are too coarse to compare.
	cpuInterval    = time.Second
	minCPUInterval = 200 * time.Millisecond
	// busyShare is the share of one core from which a command counts as busy.
	busyShare = 0.1
	// maxNamesInNote is how many programs the note names.
	maxNamesInNote = 3
)

// A cpuUse describes one process at one moment.
type cpuUse struct {
	pid, parent int
	name        string
	used        time.Duration // includes its children that have ended, or make would look idle
	isRunnable  bool          // one of its threads is on the CPU, or is queued for it
}

// watchCPU prepares for the end of a wait that lasts for limit. Call finish once the wait is over. It
// returns the note, or "" if the wait ended early or the command has not been silent for long.
func (x *execution) watchCPU(limit time.Duration) (finish func() string) {
	end := time.Now().Add(limit)
	first := make(chan []cpuUse, 1)
	timer := time.AfterFunc(limit-cpuInterval, func() {
		if limit >= minCPUInterval && x.activity().silence >= longSilence-cpuInterval {
			first <- x.process.sampleCPU()
		}
	})
	return func() string {
		timer.Stop()
		silence := x.activity().silence
		if len(first) == 0 || silence < longSilence || time.Until(end) > minCPUInterval {
			return ""
		}
		return describeCPU(<-first, x.process.sampleCPU(), min(limit, cpuInterval), silence)
	}
}

// describeCPU returns the note for two samples that were taken interval apart. It never says that
// the command hangs, since a daemon may be working for it.
func describeCPU(before, now []cpuUse, interval, silence time.Duration) string {
	earlier := map[int]time.Duration{}
	for _, p := range before {
		earlier[p.pid] = p.used
	}
	var total time.Duration
	isParent := map[int]bool{}
	for i, p := range now {
		now[i].used = max(0, p.used-earlier[p.pid])
		total += now[i].used
		isParent[p.parent] = true
	}
	isRunnable := func(p cpuUse) bool { return p.isRunnable }
	isStarved := slices.ContainsFunc(before, isRunnable) && slices.ContainsFunc(now, isRunnable)
	isBusy := isStarved || total.Seconds() >= busyShare*interval.Seconds()

	slices.SortStableFunc(now, func(a, b cpuUse) int { return cmp.Compare(b.used, a.used) })
	var names []string
	for _, p := range now {
		// Name the processes that do the work, or else those that all the others wait for.
		matters := isBusy && (p.used > 0 || p.isRunnable) || !isBusy && !isParent[p.pid]
		if matters && len(names) < maxNamesInNote && !slices.Contains(names, p.name) {
			names = append(names, p.name)
		}
	}
	switch {
	case names == nil:
		return ""
	case isBusy:
		return fmt.Sprintf("Silent for %.0f s, and busy: using the CPU (%s).", silence.Seconds(), strings.Join(names, ", "))
	}
	return fmt.Sprintf("Silent for %.0f s, and waiting (%s): almost no CPU use just now, "+
		"as for a timer, the network, a service, a lock or input.", silence.Seconds(), strings.Join(names, ", "))
}
