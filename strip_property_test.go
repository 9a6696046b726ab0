package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

var (
	plainTokens = []string{
		"a", "word ", "  ", "\t", "\n", "\n", "é", "e\u0301", "中文", "本四", "😀", "\x1f", "[0m",
		strings.Repeat("0123456789", 13), strings.Repeat("line\n", 70),
	}
	colourTokens  = []string{"\x1b[0m", "\x1b[m", "\x1b[1;38;5;208m", "\x1b[4:3m"}
	controlTokens = []string{
		"\r", "\r", "\r\n", "\b", "\b中", "\a", "\x00", "\x0e", "\x0f", "\x18", "\xff", "\xe4\xb8", "\xb4\xed",
		"\x1b", "\x1b[", "\x1b]0;", "\x1bP", "\x1b\\", "\x1b7", "\x1b8", "\x1bD", "\x1bE", "\x1bM", "\x1bc", "\x1b(0", "\x1b(B",
		"\x1b[?1049h", "\x1b[?1049l", "\x1b[?7l", "\x1b[?7h", "\x1b[4h", "\x1b[4l", "\x1b[3;9r", "\x1b[5;118H",
	}
)

func pick[T any](random *rand.Rand, from ...T) T {
	return from[random.IntN(len(from))]
}

func randomOutput(random *rand.Rand) string {
	var output strings.Builder
	for range random.IntN(60) {
		switch n := random.IntN(200); {
		case n == 0:
			output.WriteString(strings.Repeat(pick(random, "x", "中", "\u0301", "a\t"), maxRowBytes/2))
		case n < 90:
			output.WriteString(pick(random, plainTokens...))
		case n < 110:
			output.WriteString(pick(random, colourTokens...))
		case n < 155:
			output.WriteString(pick(random, controlTokens...))
		default:
			fmt.Fprintf(&output, "\x1b[%s%c", pick(random, "", "1", "2", "7", "130", "99999"), pick(random, []byte("AABCDEFGHIJKKLMPSTXZ@bdsu")...))
		}
	}
	return output.String()
}

func randomSplit(random *rand.Rand, input string) (pieces []string) {
	for input != "" {
		n := min(len(input), 1+random.IntN(pick(random, 4, 40, 4000)))
		pieces, input = append(pieces, input[:n]), input[n:]
	}
	return pieces
}

// checkCleaning tests what holds of any input. Written whole it takes every fast
// path, and byte by byte none.
func checkCleaning(t *testing.T, random *rand.Rand, input string) {
	t.Helper()
	for _, how := range []cleaning{
		onPipe, onTerminal, {},
		{strip: true, live: true},
		{strip: true, live: true, terminal: true},
		{strip: true, oem: twoWordsOfGBK},
	} {
		whole := clean(how, input)
		if !utf8.ValidString(whole) || how.strip && strings.ContainsAny(whole, "\x1b\r\b\a\x00") {
			t.Fatalf("%+v: %.500q gives %.500q, which is not clean", how, input, whole)
		}
		for _, pieces := range [][]string{bytewise(input), randomSplit(random, input)} {
			if split := clean(how, pieces...); split != whole {
				t.Fatalf("%+v: %.500q gives %.500q whole, but %.500q in pieces", how, input, whole, split)
			}
		}
	}
}

func TestStripAnyInput(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 120 {
		checkCleaning(t, random, randomOutput(random))
	}
}

func FuzzStrip(f *testing.F) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 30 {
		f.Add(string(clip([]byte(randomOutput(random)), 600)))
	}
	f.Fuzz(func(t *testing.T, input string) {
		checkCleaning(t, rand.New(rand.NewPCG(3, 3)), input)
	})
}

// Plain text is unchanged by colours, by splits, and by reads along the way.
func TestStripKeepsPlainText(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for range 500 {
		var plain, coloured string
		for range random.IntN(40) {
			token := pick(random, plainTokens...)
			if random.IntN(100) == 0 {
				token = strings.Repeat("long ", maxRowBytes/4)
			}
			plain += token
			coloured += token + pick(random, "", pick(random, colourTokens...))
		}
		var text strings.Builder
		c := newCleaner(&text, cleaning{strip: true, live: pick(random, false, true)})
		for _, piece := range randomSplit(random, coloured) {
			c.Write([]byte(piece))
			if random.IntN(4) == 0 {
				c.flush()
			}
		}
		c.end()
		if text.String() != plain {
			t.Fatalf("%.500q became %.500q", plain, text.String())
		}
	}
}

func TestStripWordTestsAgreeWithByteTests(t *testing.T) {
	for b := range 256 {
		for at := range 9 {
			text := []byte("0123456789")
			text[at] = byte(b)
			want := len(text)
			if b < ' ' && b != '\t' && b != '\n' || b == rubout {
				want = at
			}
			if got := textLength(text); got != want {
				t.Errorf("textLength(%q) = %d, want %d", text, got, want)
			}
		}
	}
}

func TestStripMeasuresAsCharacterByCharacter(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for range 500 {
		text, want := "", 0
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

// held returns how many bytes of text a cleaner has in memory.
func (c *cleaner) held() int {
	n := len(c.decoder.held) + len(c.screen.out.batch)
	for _, r := range c.screen.rows {
		n += len(r.text) + len(r.shownText)
	}
	return n
}

func TestStripHoldsLittleOfEndlessInput(t *testing.T) {
	for _, c := range []struct{ start, unit string }{
		{"", "x"}, {"e", "\u0301"}, {"\x1b]52;", "A"}, {"\x1b[", "1;"}, {"", "\x1b[999C."},
		{"x", "\r\x1b[999@"}, {"", "\x1b[999B"}, {"x", "\x1b[999L"}, {"", "\xb4\xed"}, {"", "\r\x01"},
	} {
		for _, how := range []cleaning{onPipe, onTerminal, {strip: true, oem: twoWordsOfGBK}} {
			cleaner := newCleaner(new(strings.Builder), how)
			cleaner.Write([]byte(c.start))
			chunk := []byte(strings.Repeat(c.unit, maxRowBytes/len(c.unit)))
			for range 64 {
				cleaner.Write(chunk)
			}
			if limit := (terminalRows + 2) * maxRowBytes; cleaner.held() > limit {
				t.Errorf("%q without end: %d bytes held, want at most %d", c.unit, cleaner.held(), limit)
			}
		}
	}
}
