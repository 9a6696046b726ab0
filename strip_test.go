package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"
)

// These tests cover decoding, parsing, and the cleaner as a whole.

var (
	onPipe     = cleanOptions{strip: true}
	onTerminal = cleanOptions{strip: true, terminal: &terminalInput{func(string) {}, func(bool) {}}}
)

// clean writes the pieces to a cleaner one by one, and returns the cleaned text.
func clean(options cleanOptions, pieces ...string) string {
	var text strings.Builder
	c := newCleaner(options, &text)
	for _, piece := range pieces {
		c.Write([]byte(piece))
	}
	c.end()
	return text.String()
}

// cleanLive is like clean, but returns the live text.
func cleanLive(options cleanOptions, pieces ...string) string {
	options.live = true
	return clean(options, pieces...)
}

// bytewise splits input into single bytes, so that no fast path applies.
func bytewise(input string) []string {
	pieces := make([]string, len(input))
	for i := range pieces {
		pieces[i] = input[i : i+1]
	}
	return pieces
}

// A cleanCase is a program's bytes, and the text that the cleaner must produce from them.
type cleanCase struct{ name, input, want string }

// testCleaning runs each case twice: written whole, and byte by byte.
func testCleaning(t *testing.T, options cleanOptions, cases []cleanCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			if got := clean(options, c.input); got != c.want {
				t.Errorf("got %.300q, want %.300q", got, c.want)
			}
			if got := clean(options, bytewise(c.input)...); got != c.want {
				t.Errorf("byte by byte, got %.300q, want %.300q", got, c.want)
			}
		})
	}
}

func TestStripSequences(t *testing.T) {
	testCleaning(t, onPipe, []cleanCase{
		{"colours", "\x1b[1;38;2;1;2;3mred\x1b[0m \x1b[4:3mx\x1b[m\n", "red x\n"},
		{"colours keep blanks", "\x1b[32m+\tadded  \x1b[m\n", "+\tadded  \n"},
		{"hyperlink", "\x1b]8;;http://example.com/\x1b\\link\x1b]8;;\x1b\\", "link"},
		{"C1 bytes in characters", "\x1b]0;本\a四来", "四来"},
		{"strings", "a\x1bPq#0\x1b\\b\x1b_G\x1b\\c\x1b^p\x1b\\d\x1bXs\x1b\\e", "abcde"},
		{"a bell ends any string", "\x1b_ci;t=1\aa\x1bPq\ab\x1b^p\ac\x1bXs\ad", "abcd"},
		{"short forms", "a\x1b(B\x1b=\x1b#8\x1b[?25l\x1b[2 qb", "ab"},
		{"unterminated string", "\x1b]0;title\nERROR\n", "\nERROR\n"},
		{"unterminated CSI", "a\x1b[12\nERROR\n", "a\nERROR\n"},
		{"cancelled sequence", "a\x1b[12\x18b", "ab"},
		{"escape at the end", "a\x1b", "a"},
		{"silent controls", "a\a\x0e\x0f\x7fb", "ab"},
		{"separators", "a\x01\x0b\x0c\x1e\x1fb\x00", "a\x01\x0b\x0c\x1e\x1fb␀"},
	})
}

func TestStripDecoding(t *testing.T) {
	testCleaning(t, cleanOptions{}, []cleanCase{
		{"only decodes", "\x1b[1ma\r\n\x00", "\x1b[1ma\r\n\x00"},
		{"invalid bytes", "caf\xe9 \xb4\xed 好\xe4\xb8", `caf\xe9 \xb4\xed 好\xe4\xb8`},
		{"replacement character", "\ufffd", "\ufffd"},
		{"UTF-16", "\xff\xfe\x19\x95\x0a\x4e\x3d\xd8\x00\xde\n\x00", "错上😀\n"},
		{"broken UTF-16", "\xff\xfe\x3d\xd8a\x00b", `\x3d\xd8a\x62`},
		{"a late mark is no mark", "a\xff\xfeb\x00", `a\xff\xfeb` + "\x00"},
		{"half a mark", "\xff", `\xff`},
	})
}

// fakeGBK is a codePage that works on any system. It knows only four characters of GBK.
func fakeGBK(line []byte) ([]byte, bool) {
	page := strings.NewReplacer("\xb4\xed", "错", "\xce\xf3", "误", "\xc4\xbf", "目", "\xc2\xbc", "录")
	text := page.Replace(string(line))
	return []byte(text), strings.ToValidUTF8(text, "") == text
}

func TestStripCodePage(t *testing.T) {
	testCleaning(t, cleanOptions{strip: true, oem: fakeGBK}, []cleanCase{
		{"line by line", "a \xb4\xed\xce\xf3\r\n成功\r\n\xb4\xed", "a 错误\n成功\n错"},
		{"GBK that is also UTF-8", "\xc4\xbf\xc2\xbc\n\xb4\xed\n\xc4\xbf\xc2\xbc\n成功 ¼\n", "Ŀ¼\n错\n目录\n成功 ¼\n"},
		{"not in the page", "\x81\n", `\x81` + "\n"},
	})
}

func TestStripSingleByteCodePageLeavesUTF8Alone(t *testing.T) {
	latin1 := func(line []byte) (text []byte, ok bool) {
		for _, b := range line {
			text = utf8.AppendRune(text, rune(b))
		}
		return text, true
	}
	equal(t, "text", clean(cleanOptions{strip: true, oem: latin1}, "caf\xe9\ncafé\n"), "café\ncafé\n")
}

// normalizeBlanks expands tabs and removes trailing blanks, so that texts that look the same
// compare equal.
func normalizeBlanks(text string) string {
	var seen []byte
	for line := range strings.SplitSeq(text, "\n") {
		seen = append(append(seen, trimBlanks(expandTabs([]byte(line)))...), '\n')
	}
	return string(bytes.TrimRight(seen, "\n"))
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestStripRecordings(t *testing.T) {
	for family, options := range map[string]cleanOptions{"pipe": onPipe, "pty": onTerminal} {
		paths, _ := filepath.Glob(filepath.Join("testdata", "recordings", family+"-*.raw"))
		if len(paths) == 0 {
			t.Fatalf("no %s recordings", family)
		}
		for _, path := range paths {
			t.Run(filepath.Base(path), func(t *testing.T) {
				raw := readFile(t, path)
				want := normalizeBlanks(readFile(t, strings.TrimSuffix(path, ".raw")+".txt"))
				got := clean(options, raw)
				if normalizeBlanks(got) != want {
					t.Errorf("got:\n%s\nwant:\n%s", normalizeBlanks(got), want)
				}
				if clean(options, bytewise(raw)...) != got {
					t.Error("byte by byte, the text differs")
				}
			})
		}
	}
}

var (
	plainTokens = []string{
		"a", "word ", "  ", "\t", "\n", "\n", "é", "e\u0301", "中文", "本四", "😀", "\x1f", "[0m",
		strings.Repeat("0123456789", 13), strings.Repeat("line\n", 70),
	}
	colourTokens  = []string{"\x1b[0m", "\x1b[m", "\x1b[1;38;5;208m", "\x1b[4:3m"}
	controlTokens = []string{
		"\r", "\r", "\r\n", "\b", "\b中", "\a", "\x00", "\x0e", "\x0f", "\x18",
		"\xff", "\xe4\xb8", "\xb4\xed", "\xc4\xbf",
		"\x1b", "\x1b[", "\x1b]0;", "\x1bP", "\x1b\\",
		"\x1b7", "\x1b8", "\x1bD", "\x1bE", "\x1bM", "\x1bc", "\x1b(0", "\x1b(B",
		"\x1b[?1049h", "\x1b[?1049l", "\x1b[?7l", "\x1b[?7h", "\x1b[4h", "\x1b[4l", "\x1b[3;9r", "\x1b[5;118H",
	}
)

func pick[T any](random *rand.Rand, from ...T) T {
	return from[random.IntN(len(from))]
}

// randomOutput returns a mix of text, colours, controls and damaged sequences.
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
			parameter := pick(random, "", "1", "2", "7", "130", "99999")
			final := pick(random, []byte("AABCDEFGHIJKKLMPSTXZ@bdsu")...)
			fmt.Fprintf(&output, "\x1b[%s%c", parameter, final)
		}
	}
	return output.String()
}

// randomSplit cuts input into pieces of any size, within characters and sequences too.
func randomSplit(random *rand.Rand, input string) (pieces []string) {
	for input != "" {
		n := min(len(input), 1+random.IntN(pick(random, 4, 40, 4000)))
		pieces = append(pieces, input[:n])
		input = input[n:]
	}
	return pieces
}

// checkCleaning checks the properties that hold for any input: the output is clean UTF-8, and does
// not depend on how the input is split. Input that is written whole takes the fast paths, and input
// that is written byte by byte does not, so this also compares the fast paths with the plain ones.
func checkCleaning(t *testing.T, random *rand.Rand, input string) {
	t.Helper()
	for _, options := range []cleanOptions{
		onPipe, onTerminal, {},
		{strip: true, oem: fakeGBK},
	} {
		whole := clean(options, input)
		if !utf8.ValidString(whole) || options.strip && strings.ContainsAny(whole, "\x1b\r\b\a\x00") {
			t.Fatalf("%+v: %.500q gives %.500q, which is not clean", options, input, whole)
		}
		if options.strip && options.oem == nil {
			equal(t, "the live text", cleanLive(options, bytewise(input)...), cleanLive(options, input))
		}
		for _, pieces := range [][]string{bytewise(input), randomSplit(random, input)} {
			if split := clean(options, pieces...); split != whole {
				t.Fatalf("%+v: %.500q gives %.500q whole, but %.500q in pieces", options, input, whole, split)
			}
		}
	}
}

func TestStripAnyInput(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range rounds(120) {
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
		c := newCleaner(cleanOptions{strip: true, live: random.IntN(2) == 0}, &text)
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

func TestStripTextLengthAgreesWithByteLoop(t *testing.T) {
	for b := range 256 {
		for at := range 9 {
			text := []byte("0123456789")
			text[at] = byte(b)
			want := len(text)
			if b < ' ' && b != '\t' && b != '\n' || b == deleteByte {
				want = at
			}
			if got := textLength(text); got != want {
				t.Errorf("textLength(%q) = %d, want %d", text, got, want)
			}
		}
	}
}

// bytesInMemory returns how many bytes of text a cleaner has in memory.
func (c *cleaner) bytesInMemory() int {
	n := len(c.decoder.partial) + len(c.screen.printer.batch)
	for _, r := range c.screen.rows {
		n += len(r.text) + len(r.shown.text)
	}
	return n
}

func TestStripBoundsMemoryOnEndlessInput(t *testing.T) {
	if underRaceDetector() {
		t.Skip("megabytes through one goroutine: slow here, and there is no race to find")
	}
	for _, c := range []struct{ start, unit string }{
		{"", "x"}, {"e", "\u0301"}, {"\x1b]52;", "A"}, {"\x1b[", "1;"}, {"", "\x1b[999C."},
		{"x", "\r\x1b[999@"}, {"", "\x1b[999B"}, {"x", "\x1b[999L"}, {"", "\xb4\xed"}, {"", "\r\x01"},
	} {
		for _, options := range []cleanOptions{onPipe, onTerminal, {strip: true, oem: fakeGBK}} {
			cleaner := newCleaner(options, new(strings.Builder))
			cleaner.Write([]byte(c.start))
			chunk := []byte(strings.Repeat(c.unit, maxRowBytes/len(c.unit)))
			for range 64 {
				cleaner.Write(chunk)
			}
			if limit := (terminalRows + 2) * maxRowBytes; cleaner.bytesInMemory() > limit {
				t.Errorf("%q without end: %d bytes held, want at most %d", c.unit, cleaner.bytesInMemory(), limit)
			}
		}
	}
}
