package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// sampleLog returns about a megabyte of one kind of output.
func sampleLog(kind string) []byte {
	random := rand.New(rand.NewPCG(1, 1))
	words := strings.Fields("building target fetched package unit passed note: 404 POST lib/store/index.c:52 ok retry")
	var log []byte
	for i := 0; len(log) < 1<<20; i++ {
		line := make([]string, 4+random.IntN(9))
		for n := range line {
			if line[n] = words[random.IntN(len(words))]; kind == "colour" && n%2 == 1 {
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

func benchmarkCleaning(b *testing.B, how cleaning, input []byte) {
	b.SetBytes(int64(len(input)))
	b.ReportAllocs()
	for b.Loop() {
		c := newCleaner(io.Discard, how)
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
		benchmarkCleaning(b, onTerminal, bytes.Repeat(bytes.ReplaceAll(sampleLog("colour"), []byte("\n"), []byte("\r\n")), 16))
	})
}

// BenchmarkStripAbsurd shows that time is linear: each input goes at the same
// speed at ten times the size.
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
