//go:build !linux

package main

import (
	"errors"
	"os"
)

// This file stands in, on macOS and Windows, for what only Linux can do.

func (*processManager) limitWrites([]string) error {
	return errors.New("it needs Linux's Landlock, which this system lacks")
}

// sampleCPU returns nothing, so there is no note on the use of the CPU.
func (*process) sampleCPU() []cpuUse { return nil }

// widenPipe does nothing: there is no call to set the size of a pipe.
func widenPipe(*os.File) {}
