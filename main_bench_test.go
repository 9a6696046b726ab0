package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// This file has the benchmarks of speed and memory. docs/performance.md reports their results.

// sampleLog returns about a megabyte of one kind of output.
func sampleLog(kind string) []byte {
	random := rand.New(rand.NewPCG(1, 1))
	words := strings.Fields("building target fetched package unit passed note: 404 POST lib/store/index.c:52 ok retry")
	var log []byte
	for i := 0; len(log) < 1<<20; i++ {
		line := make([]string, 4+random.IntN(9))
		for n := range line {
			line[n] = words[random.IntN(len(words))]
			if kind == "colour" && n%2 == 1 {
				line[n] = fmt.Sprintf("\x1b[1;%dm%s\x1b[0m", 31+random.IntN(7), line[n])
			}
		}
		switch kind {
		case "chinese":
			line[1] = "正在下载依赖"
		case "progress":
			log = fmt.Appendf(log, "\r%3d%% |%-50s| %d files\x1b[K", i%100, strings.Repeat("=", i%100/2), i)
			if i%100 < 99 {
				continue
			}
			line = nil
		case "redraw":
			log = fmt.Appendf(log, "\x1b[2K%s\n", strings.Join(line, " "))
			if i%8 == 7 {
				log = append(log, "\x1b[7A"...)
			}
			continue
		}
		log = append(append(log, strings.Join(line, " ")...), '\n')
	}
	return log
}

func benchmarkCleaning(b *testing.B, how cleanOptions, input []byte) {
	b.SetBytes(int64(len(input)))
	b.ReportAllocs()
	for b.Loop() {
		c := newCleaner(how, io.Discard)
		for chunk := range slices.Chunk(input, readSize) {
			c.Write(chunk)
		}
	}
}

func BenchmarkStrip(b *testing.B) {
	for _, kind := range []string{"plain", "chinese", "colour", "progress", "redraw"} {
		b.Run(kind, func(b *testing.B) { benchmarkCleaning(b, onPipe, bytes.Repeat(sampleLog(kind), 16)) })
	}
	b.Run("terminal", func(b *testing.B) {
		benchmarkCleaning(b, onTerminal,
			bytes.Repeat(bytes.ReplaceAll(sampleLog("colour"), []byte("\n"), []byte("\r\n")), 16))
	})
}

// BenchmarkStripMasked compares cleaning with ten secrets to cleaning with none.
func BenchmarkStripMasked(b *testing.B) {
	var variables []string
	for n := range 10 {
		prefix := []string{"fetch", "pass", "ghp", "sk"}[n%4]
		variables = append(variables, fmt.Sprintf("A%d_TOKEN=%s-%x", n, prefix, sha256.Sum256([]byte{byte(n)})))
	}
	for _, kind := range []string{"plain", "colour"} {
		input := bytes.Repeat(sampleLog(kind), 16)
		clean := func(how cleanOptions) {
			c := newCleaner(how, io.Discard)
			for chunk := range slices.Chunk(input, readSize) {
				c.Write(chunk)
			}
		}
		masking := cleanOptions{strip: true, secrets: findSecrets(variables)}
		b.Run(kind, func(b *testing.B) { compare(b, "unmasked", func() { clean(onPipe) }, func() { clean(masking) }) })
	}
}

// BenchmarkStripAbsurd shows that cleaning takes linear time on extreme input:
// each input should have the same throughput at ten times the size.
func BenchmarkStripAbsurd(b *testing.B) {
	for _, c := range []struct{ name, start, unit string }{
		{"line", "", "x"},
		{"string", "\x1b]52;", "A"},
		{"parameters", "\x1b[", "1;"},
		{"marks", "e", "\u0301"},
		{"counts", "", "\x1b[999999999C\x1b[999999999@x\x1b[999999999B"},
		{"overwrites", strings.Repeat("宽", 5000), "\rx\x1b[9000Cy"},
	} {
		for _, size := range []int{1 << 18, 10 << 18} {
			b.Run(fmt.Sprintf("%s/%dKiB", c.name, size>>10), func(b *testing.B) {
				benchmarkCleaning(b, onPipe, []byte(c.start+strings.Repeat(c.unit, size/len(c.unit))))
			})
		}
	}
}

// buildRelease builds the program with a release's flags. It returns a function that makes commands to run it.
func buildRelease(b *testing.B) func(args ...string) *exec.Cmd {
	if runtime.GOOS != "linux" {
		b.Skip("it needs bash and /proc")
	}
	w := newWorkplace(b)
	build := exec.Command("go", "build", "-trimpath", "-ldflags", "-s -w", "-o", w.path("shellproxy"), ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	build.Stderr = os.Stderr
	check(build.Run())
	return func(args ...string) *exec.Cmd {
		cmd := w.command(args...)
		cmd.Path = w.path("shellproxy")
		return cmd
	}
}

// compare times theirs and ours alternately, so that a change in the machine's load affects
// both. It reports the two medians and their ratio. name is the label for theirs.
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
	cmd.Stdout = io.Discard
	cmd.Stderr = new(bytes.Buffer)
	check(cmd.Run())
}

func bashAlone() {
	cmd := exec.Command("/bin/bash", "--norc", "--noprofile", "-c", "true")
	cmd.Env = append(testVariables("/"), "LC_CTYPE=C.UTF-8") // the shell that shellproxy starts loads this locale too
	runPiped(cmd)
}

func BenchmarkCommandLine(b *testing.B) {
	shellproxy := buildRelease(b)
	compare(b, "bash", bashAlone, func() { runPiped(shellproxy("run", "true")) })
}

func BenchmarkServeCall(b *testing.B) {
	c := connectTo(b, buildRelease(b)("serve"))
	compare(b, "bash", bashAlone, func() { c.reply(c.begin("run_command", args{"command": "true"})) })
}

func BenchmarkStripThroughAPipe(b *testing.B) {
	if _, err := exec.LookPath("ansi2txt"); err != nil {
		b.Skip("ansi2txt is not installed")
	}
	shellproxy := buildRelease(b)().Path
	log := newWorkplace(b).path("log")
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
	shellproxy := buildRelease(b)
	for b.Loop() {
		cmd := shellproxy("run", "--truncate", "4096", "--timeout", "0",
			"yes a line of a long build log | head -c 1000000000; grep VmHWM /proc/$PPID/status | tr -d '\t'")
		reportPeak(b, must(cmd.Output()))
	}
}

func BenchmarkIdleMemory(b *testing.B) {
	shellproxy := buildRelease(b)
	for b.Loop() {
		c := connectTo(b, shellproxy("serve"))
		c.reply(c.send("tools/list", nil))
		reportPeak(b, must(os.ReadFile(fmt.Sprintf("/proc/%d/status", c.server.Process.Pid))))
		c.in.Close()
		c.server.Wait()
	}
}

// BenchmarkExcerpt compares finding one error in the middle of 90 MiB to ansi2txt reading the same text.
func BenchmarkExcerpt(b *testing.B) {
	if _, err := exec.LookPath("ansi2txt"); err != nil {
		b.Skip("ansi2txt is not installed")
	}
	shellproxy := buildRelease(b)
	log := newWorkplace(b).path("log")
	half := bytes.Repeat(sampleLog("plain"), 45)
	check(os.WriteFile(log, slices.Concat(half, []byte("a.c:3: error: no such type\n"), half), 0o600))
	var out []byte
	theirs := func() { runPiped(exec.Command("sh", "-c", `cat "$0" | ansi2txt >/dev/null`, log)) }
	compare(b, "ansi2txt", theirs, func() {
		out, _ = shellproxy("run", "--truncate", "8192", "--env", "LOG="+log,
			`rm -f shellproxy-output-*; cat "$LOG"; exit 1`).Output()
	})
	contains(b, string(out), "no such type")
}

func BenchmarkJSONMemory(b *testing.B) {
	shellproxy := buildRelease(b)
	for b.Loop() {
		cmd := shellproxy("run", "yes a line of a long build log | head -c 40M")
		out := must(cmd.StdoutPipe())
		check(cmd.Start())
		io.CopyN(io.Discard, out, 40<<20) // shellproxy is still writing, because escaping makes the JSON longer
		reportPeak(b, must(os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))))
		io.Copy(io.Discard, out)
		check(cmd.Wait())
	}
}
