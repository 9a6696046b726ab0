package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// released builds the program as a release is built, and returns a way to start it.
func released(b *testing.B) func(args ...string) *exec.Cmd {
	w := newWorkplace(b)
	build := exec.Command("go", "build", "-trimpath", "-ldflags", "-s -w", "-o", w.path("shellproxy"), ".")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	check(build.Run())
	return func(args ...string) *exec.Cmd {
		cmd := w.command(args...)
		cmd.Path = w.path("shellproxy")
		return cmd
	}
}

// compare times two things in turns, so that a change in the machine's load
// touches both, and reports their medians.
func compare(b *testing.B, name string, theirs, ours func()) {
	var times [2][]float64
	for b.Loop() {
		for i, work := range []func(){theirs, ours} {
			began := time.Now()
			work()
			times[i] = append(times[i], time.Since(began).Seconds()*1000)
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(1), "ms")
	b.ReportMetric(median(0), name+"-ms")
	b.ReportMetric(median(1)/median(0), "times-"+name)
}

func runPiped(cmd *exec.Cmd) {
	cmd.Stdout, cmd.Stderr = io.Discard, new(bytes.Buffer)
	check(cmd.Run())
}

func bashAlone() {
	cmd := exec.Command("/bin/bash", "--norc", "--noprofile", "-c", "true")
	cmd.Env = append(testVariables("/"), "LC_CTYPE=C.UTF-8") // the locale that ours must load too
	runPiped(cmd)
}

func BenchmarkCommandLine(b *testing.B) {
	shellproxy := released(b)
	compare(b, "bash", bashAlone, func() { runPiped(shellproxy("run", "true")) })
}

func BenchmarkServeCall(b *testing.B) {
	c := connectTo(b, released(b)("serve"))
	compare(b, "bash", bashAlone, func() { c.reply(c.begin("run_command", args{"command": "true"})) })
}

func BenchmarkStripThroughAPipe(b *testing.B) {
	if _, err := exec.LookPath("ansi2txt"); err != nil {
		b.Skip("ansi2txt is not installed")
	}
	shellproxy, log := released(b)().Path, newWorkplace(b).path("log")
	for _, kind := range []string{"plain", "chinese", "colour", "progress"} {
		check(os.WriteFile(log, bytes.Repeat(sampleLog(kind), 100), 0o600))
		filter := func(program ...string) {
			runPiped(exec.Command("sh", append([]string{"-c", `cat "$0" | "$@" >/dev/null`, log}, program...)...))
		}
		b.Run(kind, func(b *testing.B) {
			compare(b, "ansi2txt", func() { filter("ansi2txt") }, func() { filter(shellproxy, "strip") })
		})
	}
}

// reportPeak reports the peak resident memory in a text that quotes /proc/PID/status.
func reportPeak(b *testing.B, status []byte) {
	var kilobytes float64
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	must(fmt.Sscan(rest, &kilobytes))
	b.ReportMetric(kilobytes/1024, "peak-MiB")
}

func BenchmarkFloodMemory(b *testing.B) {
	shellproxy := released(b)
	for b.Loop() {
		cmd := shellproxy("run", "--truncate", "4096", "--timeout", "0",
			"yes a line of a long build log | head -c 1000000000; grep VmHWM /proc/$PPID/status | tr -d '\t'")
		reportPeak(b, must(cmd.Output()))
	}
}

func BenchmarkIdleMemory(b *testing.B) {
	shellproxy := released(b)
	for b.Loop() {
		c := connectTo(b, shellproxy("serve"))
		c.reply(c.send("tools/list", nil))
		reportPeak(b, must(os.ReadFile(fmt.Sprintf("/proc/%d/status", c.server.Process.Pid))))
		c.in.Close()
		c.server.Wait()
	}
}
