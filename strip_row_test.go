package main

import (
	"math"
	"math/rand/v2"
	"testing"
)

// These tests cover the widths of characters in a row.

func TestStripFitAgreesWithCellWidth(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for range 500 {
		text := ""
		want := 0
		for range random.IntN(8) {
			text += pick(random, "plain ASCII text", "a", "\t", "中", "\u0301", "─", "\x1f", "😀")
		}
		for _, char := range text {
			if char == '\t' {
				want = nextTab(want)
			}
			want += cellWidth(char)
		}
		if n, got := fit([]byte(text), 0, math.MaxInt); n != len(text) || got != want {
			t.Fatalf("%q fills %d cells, want %d", text, got, want)
		}
	}
}
