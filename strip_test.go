package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"
)

// This file tests the cleaner: decoding, escape sequences, redraws and masking.

var (
	onPipe     = cleanOptions{strip: true}
	onTerminal = cleanOptions{strip: true, terminal: true}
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

// cleanLive is like clean, but returns the live text. It also checks that asking for live text does
// not change the final text.
func cleanLive(t *testing.T, options cleanOptions, pieces ...string) string {
	var final, live strings.Builder
	c := newCleaner(options, &final, &live)
	for _, piece := range pieces {
		c.Write([]byte(piece))
	}
	c.end()
	equal(t, "the final text", final.String(), clean(options, strings.Join(pieces, "")))
	return live.String()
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

func TestStripRedraws(t *testing.T) {
	long := strings.Repeat("x", 3*maxRowBytes)
	hundred := strings.Repeat("row\n", 99)
	testCleaning(t, onPipe, []cleanCase{
		{"CRLF", "a  \r\nb\r\r\nc\r", "a  \nb\nc"},
		{"CR in a record", "banana,12\r,x\na\r\tb\ncd: build\r: no\n", "banana,12␍,x\na␍\tb\ncd: build␍: no\n"},
		{"a bar that starts with a separator", "\t10%\r\t99%\n: 1\r: 2\n", "\t99%\n: 2\n"},
		{"a separator in a row that was overwritten", "1\r2\r,\n", ",\n"},
		{"progress", " 1%\r50%\r99%\n", "99%\n"},
		{"residue", "long line\rshort\n", "shortline\n"},
		{"blanked out", "working...\r          \rok\n", "ok\n"},
		{"erase in line", "abcdef\r\x1b[Kx\nabcdef\x1b[3D\x1b[1K\nabc\x1b[2Kd\n", "x\n    ef\n   d\n"},
		{"backspace", "ab\bc\b\b\b\bd\n", "dc\n"},
		{"overstrike", "N\bNA\bA _\bx 日\b日_\b本 語\b\b語\n", "NA x 日本 語\n"},
		{"wide characters", "中文字\rab\n中文\ra\nabcd\r中\n", "ab文字\na 文\n中cd\n"},
		{"combining marks", "e\u0301x\r\x1b[Cy\n", "e\u0301y\n"},
		{"tab moves over text", "0123456789\ra\tb\n", "a1234567b9\n"},
		{"overwritten tab", "a\tb\rxyz\n", "xyz     b\n"},
		{"rows", "keep\na: 0\nb: 0\n\x1b[2Aa: 1\nb: 1\n", "keep\na: 1\nb: 1\n"},
		{"a hundred rows up", "old\n" + hundred + "\x1b[100Anew\x1b[100E", "new\n" + hundred},
		{"erase below", "keep\na\nb\n\x1b[2A\x1b[Jdone\n", "keep\ndone\n"},
		{"columns", "abcdef\x1b[3GX\x1b[5CY\n", "abXdef  Y\n"},
		{"save and restore", "a\x1b7bc\nd\x1b8X\x1b[s-\x1b[uY", "aXY\nd"},
		{"cells", "abcdef\r\x1b[2P\nabc\r\x1b[2@\nabcdef\r\x1b[2X\n", "cdef\n  abc\n  cdef\n"},
		{"insert line", "a\nc\n\x1b[A\x1b[Lb\n\n", "a\nb\nc\n"},
		{"delete line", "a\nb\nc\n\x1b[2A\x1b[M\n", "a\nc\n"},
		{"clear", "one\n\x1b[H\x1b[2J\x1b[3Jtwo\x1bcthree\n", "one\ntwo\nthree\n"},
		{"absolute moves", "one\x1b[5;1Htwo\x1b[5;2HX\x1b[1;1Hthree\n", "one\ntXo\nthree\n"},
		{"clamped count", "\x1b[99999999999Cx", strings.Repeat(" ", maxGap) + "x"},
		{"long line", "a\n" + long + " \nb", "a\n" + long + " \nb"},
		{"long line written twice", long + "\r" + long, long + "\n" + long},
		{"long line cannot be redrawn", long + "\rend\n", long + "\nend\n"},
	})
}

func TestStripTerminal(t *testing.T) {
	full := strings.Repeat("x", terminalColumns)
	testCleaning(t, onTerminal, []cleanCase{
		{"wrapped rows are joined", full + full + "y\r\n", full + full + "y\n"},
		{"a full row does not wrap", full + "\r\ny", full + "\ny"},
		{"CR goes back one row", full + "ab\rX\r\n", full + "Xb\n"},
		{"wide character at the edge", full[1:] + "中\r\n", full[1:] + "中\n"},
		{"absolute moves", "one\r\ntwo\x1b[1;2HX\x1b[4;3Hy", "oXe\ntwo\n\n  y"},
		{"scroll region", "top\x1b[2;3r\x1b[2Ha\r\nb\r\nc", "top\nb\nc"},
		{"reverse index", "b\r\x1bMa\r\n\n", "a\nb\n"},
		{"line drawing", "\x1b(0lqk\x1b(Bq\x1b)0\x0ex\x0fx", "┌─┐q│x"},
		{"restoring the cursor restores the letters", "\x1b7\x1b(0\x1b8hello\x1b(0\x1b7\x1b(B\x1b8q", "hello─"},
		{"leaving the alternate screen restores the letters", "\x1b[?1049h\x1b)0\x0e\x1b[?1049lhello", "hello"},
		{"alternate screen left", "a\r\n\x1b[?1049hmenu\x1b[?1049lb\r\n", "a\nb\n"},
		{"alternate screen kept", "a\r\n\x1b[?1049h\x1b[Hmenu", "a\nmenu\n"},
		{"inserting after a mark", "\x1b[4h\u0301a", "\u0301a"},
		{"clear", "one\r\n\x1b[H\x1b[Jtwo\r\n", "one\ntwo\n"},
	})
}

func TestStripAnswersQueries(t *testing.T) {
	var answers string
	options := onTerminal
	options.answer = func(reply string) { answers += reply }
	clean(options, "\r\nab\x1b[6n\x1b[c\x1b[>c\x1b[>0;0;0c")
	if want := "\x1b[2;3R\x1b[?1;2c\x1b[>0;0;0c"; answers != want {
		t.Errorf("got %q, want %q", answers, want)
	}
}

func TestStripLive(t *testing.T) {
	long := strings.Repeat("x", 2*maxRowBytes)
	for _, c := range []cleanCase{
		{"blank row that grows too long", "\nb\x1b[A" + long, "\n " + long + "\nb"},
		{"frames of one row", "1%\r2%\r3%\nend", "3%\nend"},
		{"redrawn row comes once more", "a 0\nb\n\x1b[2Aa 1\nb\n\x1b[2Aa 2\nb\n", "a 0\nb\na 2\n"},
	} {
		equal(t, c.name, cleanLive(t, onPipe, c.input), c.want)
		equal(t, c.name+", byte by byte", cleanLive(t, onPipe, bytewise(c.input)...), c.want)
	}
}

func TestStripDistinguishesCRLFFromRedraw(t *testing.T) {
	for input, want := range map[string]bool{
		"a,b\r\n": true, "a\n\x1b[41m\r\x1b[m\n": true, "1%\r2%\nb\r\n": true,
		"1%\r2%\n": false, "1%\r2%\r\n": false, "1%\r\x1b[K\n": false, "a\r": false,
	} {
		for _, pieces := range [][]string{{input}, bytewise(input)} {
			c := newCleaner(onPipe, io.Discard)
			for _, piece := range pieces {
				c.Write([]byte(piece))
			}
			equal(t, fmt.Sprintf("%q", pieces), c.takeStats().crlf, want)
		}
	}
}

func TestStripReadsRepeatNothing(t *testing.T) {
	var text strings.Builder
	c := newCleaner(onPipe, &text)
	for _, step := range []struct{ input, want string }{
		{"one\nName: ", "one\nName: "},
		{"", ""},
		{"Ann\n10%", "Ann\n10%"},
		{"\r20%", "20%"},
		{"\r20%\n", "\n"},
		{"\x1b[3AONE\x1b[3E", "ONE\n"},
		{"\xe4\xb8", ""},
		{"\xad", "中"},
		{"\ndone: 1", "\ndone: 1"},
		{"\rdone: 12", "done: 12"},
		{"\r\x1b[Kdone: 125", "done: 125"},
		{" |\b/\bok", " ok"},
	} {
		c.Write([]byte(step.input))
		pending := string(c.preview(allRows).held)
		c.flush()
		if text.String() != step.want || pending != step.want {
			t.Errorf("after %q: read %q, pending %q, want %q", step.input, text.String(), pending, step.want)
		}
		text.Reset()
	}
}

func TestStripPromptOnAReusedRow(t *testing.T) {
	var text strings.Builder
	c := newCleaner(onTerminal, &text)
	for _, input := range []string{"menu\r\n", "\x1b[A\x1b[2KName:", " Ann\r\n"} {
		c.Write([]byte(input))
		c.flush()
	}
	equal(t, "the reads", text.String(), "menu\nName: Ann\n")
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
			equal(t, "the live text", cleanLive(t, options, bytewise(input)...), cleanLive(t, options, input))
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
		c := newCleaner(onPipe, pick(random, []io.Writer{&text}, []io.Writer{io.Discard, &text})...)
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

// bytesInMemory returns how many bytes of text a cleaner has in memory.
func (c *cleaner) bytesInMemory() int {
	n := len(c.decoder.partial) + len(c.screen.printers[0].batch)
	for _, r := range c.screen.rows {
		n += len(r.text) + len(r.shown[0].text)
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

func TestStripReportsWhetherALineContinues(t *testing.T) {
	for more, wantAnew := range map[string]bool{
		"": false, " ready\n": false, "\nnext": false, "\rover it all": true, "\x1b[Aabove": true,
		" ready\n" + numberedLines(2*pipeRows): false, "\rover it all\n" + numberedLines(2*pipeRows): true,
	} {
		c := newCleaner(onPipe, io.Discard)
		io.WriteString(c, "first\nstarting")
		c.flush()
		c.flush()
		io.WriteString(c, more)
		equal(t, fmt.Sprintf("%.20q starts anew", more), c.preview(allRows).startsNewLine, wantAnew)
	}
}
