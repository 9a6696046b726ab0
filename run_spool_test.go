package main

import (
	"math/rand/v2"
	"path/filepath"
	"testing"
)

// These tests cover storing one text.

func TestRunSpoolReadsBackAnyPart(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 8))
	whole := numberedLines(300_000)
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "missing")} {
		text := newSpool(newStore(dir), 0)
		defer text.close()
		writeInPieces(random, text, whole)
		lost := text.lost()
		holds(t, "something is lost", (lost.size() > 0) == !exists(dir), lost)
		holds(t, "enough of the beginning is kept", lost.start >= maxReply/3, lost)
		holds(t, "enough of the end is kept", lost.size() == 0 || text.size-lost.end >= maxReply*2/3, lost)
		for range 200 {
			start := random.Int64N(text.size)
			end := min(start+random.Int64N(3*chunkSize), text.size)
			want := whole[start:end]
			if start < lost.end {
				want = whole[start:max(start, min(end, lost.start))]
			}
			equal(t, "part", string(readSpan(text, span{start, end})), want)
		}
	}
}
