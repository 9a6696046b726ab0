package main

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
)

// These tests cover finding and masking secret values in a stream.

// findSecrets returns the secrets among inherited variables of the form NAME=value.
func findSecrets(variables []string) *secrets {
	s := new(secrets)
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		s.add(secretsOf(name, value, ""))
	}
	return s
}

// In testSecrets, A_KEY is a prefix of B_KEY, C_KEY overlaps itself, D_KEY is not ASCII, and
// E_KEY is long enough to have many pieces.
var testSecrets = []string{
	"A_KEY=tok-12345678", "B_KEY=tok-12345678-9abc", "C_KEY=a1a1a1a1a2",
	"D_KEY=密码-0123", "E_KEY=Jw83hT0pRz5Kd7Ve2YqB6nLs4f9a1c77",
}

// maskSlowly is a simple reference for the masker. At each offset, it looks for the longest text
// that is one of testSecrets, or a piece of one. It masks that text unless it is already masked.
func maskSlowly(text string) string {
	var masked strings.Builder
	done := 0
	for at := range len(text) {
		var longest int
		var longestName string
		for _, variable := range testSecrets {
			name, value, _ := strings.Cut(variable, "=")
			n := 0
			for at+n < len(text) && strings.Contains(value, text[at:at+n+1]) {
				n++
			}
			if n > longest && (n == len(value) || n >= minPiece) {
				longest = n
				longestName = name
			}
		}
		switch {
		case longest > 0 && at+longest > done:
			masked.WriteString("[masked:" + longestName + "]")
			done = at + longest
		case at >= done:
			masked.WriteByte(text[at])
		}
	}
	return masked.String()
}

func randomTextWithSecrets(random *rand.Rand) string {
	var text strings.Builder
	for range random.IntN(200) {
		_, value, _ := strings.Cut(pick(random, testSecrets...), "=")
		start := string(clip([]byte(value), random.IntN(len(value))))
		middle := strings.ToValidUTF8(start[random.IntN(len(start)+1):], "")
		text.WriteString(pick(random, value, start, middle, "\n", "x", "a1", "\nerror: ",
			strings.Repeat("filler ", random.IntN(30))))
	}
	return text.String()
}

// A secret is never revealed, whatever the split of the bytes, the output format and the size
// limit.
func TestRunMasksHoweverTheBytesAreSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(13, 13))
	files := newStore(t.TempDir())
	for round := 0; round < rounds(300) && !t.Failed(); round++ {
		text := randomTextWithSecrets(random)
		clean := cleanOptions{strip: random.IntN(3) > 0, secrets: findSecrets(testSecrets)}
		if clean.strip && round%5 == 0 {
			clean.terminal = onTerminal.terminal
		}
		clean.raw = !clean.strip && round%2 == 0
		var texts [3]strings.Builder
		options := outputOptions{
			keeps:         [3]bool{true, true, true},
			hasTranscript: true,
			tee:           func(s stream, text []byte) { texts[s].Write(text) },
		}
		o := newOutput(options, clean, files)
		raw := text
		if clean.terminal != nil {
			raw = strings.ReplaceAll(raw, "\n", "\r\n")
		}
		if clean.strip {
			raw = strings.ReplaceAll(raw, "-", "\x1b[1m-")
		}
		seen := ""
		for rest := []byte(raw); len(rest) > 0; {
			n := min(len(rest), 1+random.IntN(1+random.IntN(60)))
			o.write(stdout, rest[:n])
			rest = rest[n:]
			seen += testJob(o).latestLine() + "\n"
		}
		res := readCut(o, round%2, 1+random.IntN(3000))
		equal(t, "the whole text", texts[stdout].String(), maskSlowly(text))
		seen += texts[transcript].String() + "\n" + res.Stdout + "\n" + notesOf(res)
		if res.StdoutFile != "" {
			seen += readFile(t, res.StdoutFile)
		}
		equal(t, "all that was shown or saved", seen, maskSlowly(seen))
		files.removeOwn()
	}
}

// Wherever the output is read or the command is stopped, fewer than minSecret bytes of a secret are
// shown.
func TestStripMasksAcrossReadsAndStops(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 14))
	const value = "Zk-4f9a1c77d2e0Qx"
	for round := 0; round < rounds(500) && !t.Failed(); round++ {
		whole := strings.Repeat(pick(random, "key ", "\n", "Zk")+value+pick(random, "", "\n"), 1+random.IntN(4))
		isStopped := round%2 == 0
		if isStopped {
			whole = whole[:random.IntN(len(whole))]
		}
		var shown strings.Builder
		options := cleanOptions{strip: round%3 > 0, secrets: findSecrets([]string{"A_KEY=" + value})}
		options.stopping = func() bool { return isStopped }
		c := newCleaner(options, &shown)
		for _, piece := range randomSplit(random, whole) {
			io.WriteString(c, piece)
			if random.IntN(2) == 0 {
				c.flush()
			}
		}
		c.end()
		lacks(t, shown.String(), value[:minSecret])
		lacks(t, shown.String(), value[len(value)-4:])
		equal(t, "markers", strings.Count(shown.String(), "[masked:A_KEY]"), strings.Count(whole, value[:minSecret]))
	}
}

func TestStripQuotesNoHighlightOnASecret(t *testing.T) {
	c := newCleaner(cleanOptions{strip: true, terminal: onTerminal.terminal, secrets: findSecrets(testSecrets)}, io.Discard)
	io.WriteString(c, "\x1b[?1049h\x1b[Htok-\x1b[7m12345678\r\nmenu")
	equal(t, "highlights", fmt.Sprint(c.selection().reversed), "[menu]")
}

func TestStripMasksOnlyThePiecesThatRevealAKey(t *testing.T) {
	const jwtHead = "eyJ0aGlzIjoiaXMgbWFkZSB1cCJ9.eyJzdWIiOiIxIn0."
	const pemHead = "TWFkZSB1cCwgYW5kIG5vdCBhIGtleS4g"
	s := findSecrets([]string{
		"A_KEY=made-up-insecure-4f9a1c77d2e05b3a86", "B_TOKEN=" + jwtHead + "Jw83hT0pRz5Kd7Ve2YqB",
		"C_TOKEN=" + strings.Repeat("A", 21) + "9c03b7a24d68",
		"D_KEY=-----BEGIN KEY-----\n" + pemHead + "Xu7Lp2Vt41ZrB8mNc3Qw\n-----END KEY-----",
	})
	for text, want := range map[string]string{
		"<4f9a1c77d2e05b3a>": "<[masked:A_KEY]>", "Jw83hT0pRz5Kd7Ve2": "[masked:B_TOKEN]",
		"7Lp2Vt41ZrB8mNc3Q": "[masked:D_KEY]",

		"<f9a1c77d2e05b3a>": "", "made-up-insecure-": "", jwtHead + "other": "", strings.Repeat("A", 60): "",
		"-----BEGIN KEY-----\n" + pemHead + "other": "",
	} {
		equal(t, text, s.mask(text), cmp.Or(want, text))
	}
}

func TestStripMasksAStartThatAFilterEndedAtAStop(t *testing.T) {
	for isStopped, want := range map[bool]string{true: "key: [masked:A_KEY]\n", false: "key: tok-1234\n"} {
		var shown strings.Builder
		options := cleanOptions{strip: true, secrets: findSecrets(testSecrets[:1])}
		options.stopping = func() bool { return isStopped }
		c := newCleaner(options, &shown)
		io.WriteString(c, "key: tok-1234\n")
		c.end()
		equal(t, "shown", shown.String(), want)
	}
}

func TestStripAdvisesAVariableOnlyForItsWholeValue(t *testing.T) {
	s := findSecrets([]string{"API_KEY=made-up-4f9a1c77", "DB_URL=postgres://app:made-up-77d2e05b@db/app"})
	s.add(secretsOf("FILE_KEY", "made-up-05b3a86c", "api/.env"))
	contains(t, s.refuseMarkers("[masked:API_KEY]").Error(), "use $API_KEY")
	for name, origin := range map[string]string{"DB_URL": "a part of", "FILE_KEY": "api/.env"} {
		said := s.refuseMarkers("[masked:" + name + "]").Error()
		contains(t, said, origin, "never rewrite")
		lacks(t, said, "$"+name)
	}
	contains(t, describeMasked(s.known()), "use the variable: API_KEY. For FILE_KEY in api/.env, a part of the variable DB_URL")
}
