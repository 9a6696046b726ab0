package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestStripTellsWhatIsSecret(t *testing.T) {
	const value = "made-up-4f9a1c77"
	for variable, want := range map[string]string{
		"GITHUB_TOKEN=" + value: value, "secret_of_app=" + value: value, "PGPASSWORD=" + value: value, "DB_PASSWD_2=" + value: value,
		"API_KEY=" + value: value, "AZURE_PAT=" + value: value, "AWS_SECRET=/Ab+9xY2kkQ7zz0Pw": "/Ab+9xY2kkQ7zz0Pw",
		"MYSQL_PWD=" + value: value, "authToken=" + value: value, "APIToken=" + value: value, "API_KEY_2=" + value: value,
		"URL=postgres://app:p@" + value + "@db/app":    "p@" + value,
		"REPO=https://Made4up9f1c77d2e0@example.com/a": "Made4up9f1c77d2e0",
		"DB=Server=db;Password=" + value + ";Port=1":   value,
		"TLS_KEY=short\r\n " + value + "\r\n":          value,
		"A_KEY=a'Made4up9f1c77d2e0":                    "a'Made4up9f1c77d2e0" + "Made4up9f1c77d2e0",

		"KEYBOARD=" + value: "", "MAX_TOKENS=" + value: "", "A_TOKEN=a1b2c3d": "", "PWD=" + value: "",
		"GIT_CONFIG_KEY_0=" + value: "", "TOKEN_FILE=" + value: "", "SECRET_NAME=" + value: "",
		"SORT_KEY=created_at": "", "A_TOKEN=10000000": "", "A_KEY=shop-config": "", "DB_PASSWORD=Password": "",
		"A_KEY=/etc/Service2/api.key": "", `A_KEY=C:\keys\api.key`: "", "REPO=ssh://administrator@example.com": "",
		"URL=postgres://app:postgres@db/app": "", "URL=http://host:8080/a@b.c.d.e": "",
	} {
		var got string
		if found := findSecrets([]string{variable}); found != nil {
			for _, s := range found.list {
				got += string(s.value)
			}
		}
		equal(t, variable, got, want)
	}
}

// One of these begins another, one overlaps itself, and one is not ASCII.
var testSecrets = []string{"A_KEY=tok-12345678", "B_KEY=tok-12345678-9abc", "C_KEY=a1a1a1a1a2", "D_KEY=密码-0123"}

// maskSlowly is the obvious way: at each place, the longest secret that starts there.
func maskSlowly(text string) string {
	var pairs []string
	for _, i := range []int{1, 0, 2, 3} {
		name, value, _ := strings.Cut(testSecrets[i], "=")
		pairs = append(pairs, value, "[masked:"+name+"]")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func randomTextWithSecrets(random *rand.Rand) string {
	var text strings.Builder
	for range random.IntN(200) {
		_, value, _ := strings.Cut(pick(random, testSecrets...), "=")
		start := string(clip([]byte(value), random.IntN(len(value))))
		text.WriteString(pick(random, value, start, "\n", "x", "a1", "\nerror: ", strings.Repeat("filler ", random.IntN(30))))
	}
	return text.String()
}

// No split of the bytes, no format and no limit lets a value through.
func TestRunMasksHoweverTheBytesAreSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(13, 13))
	files := newStore(t.TempDir())
	for round := 0; round < rounds(300) && !t.Failed(); round++ {
		text := randomTextWithSecrets(random)
		clean := cleanOptions{strip: random.IntN(3) > 0, secrets: findSecrets(testSecrets)}
		clean.terminal = clean.strip && round%5 == 0
		options := pick(random, outputOptions{}, outputOptions{asText: true}, outputOptions{brief: true}, outputOptions{labelled: true, live: true})
		var whole strings.Builder
		options.follower = &whole
		o := newOutput(options, clean, files, shell{})
		raw := text
		if clean.terminal {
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
			seen += o.lastLine() + "\n"
		}
		res := readCut(o, round%2, 1+random.IntN(3000))
		if !options.labelled {
			equal(t, "the whole text", whole.String(), maskSlowly(text))
		}
		seen += whole.String() + "\n" + res.Stdout + "\n" + notesOf(res)
		if res.StdoutFile != "" {
			seen += readFile(t, res.StdoutFile)
		}
		equal(t, "all that was shown or saved", seen, maskSlowly(seen))
		files.removeOwn()
	}
}

// Wherever a read or a stop falls, it shows less than minSecret bytes of a secret.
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
		how := cleanOptions{strip: round%3 > 0, secrets: findSecrets([]string{"A_KEY=" + value})}
		how.stopping = func() bool { return isStopped }
		c := newCleaner(&shown, how)
		for _, piece := range randomSplit(random, whole) {
			io.WriteString(c, piece)
			if random.IntN(2) == 0 {
				c.flush()
			}
		}
		c.end()
		equal(t, shown.String()+" has the start", strings.Contains(shown.String(), value[:minSecret]), false)
		equal(t, shown.String()+" has the end", strings.Contains(shown.String(), value[len(value)-4:]), false)
		equal(t, "markers", strings.Count(shown.String(), "[masked:A_KEY]"), strings.Count(whole, value[:minSecret]))
	}
}

func TestStripQuotesNoHighlightOnASecret(t *testing.T) {
	c := newCleaner(io.Discard, cleanOptions{strip: true, terminal: true, secrets: findSecrets(testSecrets)})
	io.WriteString(c, "\x1b[?1049h\x1b[Htok-\x1b[7m12345678\r\nmenu")
	equal(t, "highlights", fmt.Sprint(c.selection().reversed), "[menu]")
}
