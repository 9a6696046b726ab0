package main

import (
	"bytes"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// This file has the notes on what a person at the terminal would notice without
// asking. Each rule returns a sentence or two, or "" if it does not apply. None
// changes what runs.

const (
	// askingSilence is how long a program must have been silent to seem to wait for an answer.
	askingSilence = 2 * time.Second
	// maxEndsNamed is how many ended jobs a note describes. It counts the others.
	maxEndsNamed = 5
)

// A scene is what a person would see of a running command, beside its text.
type scene struct {
	silence       time.Duration
	lastLine      string     // if it is unfinished, whether or not it has been read
	onEmptyRow    bool       // of a terminal: the cursor's row is blank
	hasText       bool       // of a terminal: it has shown some
	wantsTerminal bool       // it has taken the alternate screen, on pipes
	selection     *selection // nil unless it has a terminal's alternate screen
}

// notice adds those of notes that apply.
func (r *result) notice(notes ...string) {
	for _, note := range notes {
		if note != "" {
			r.Notes = append(r.Notes, note)
		}
	}
}

// promptPattern matches an unfinished line that ends as a question or a prompt
// does, and not as a progress bar does.
var promptPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(strings.Join([]string{
		`[?？:：❯›»]\s*$`,
		`(^|[^=-]|[^=-]=)>\s*$|\$\s*$|(^|[^#])# $|(^|\D)% $`, // a shell or a REPL
		`[?？:：]\s*[(\[][^()\[\]#=%]*[)\]]\s*$`,               // a default follows: "name: (shop)"
		`(?i)[(\[]y(es)?/no?\b.*[)\]]\s*$`,
		`^\(\w+\) $`,                                                    // a debugger
		`(?i)^--.*(more|paging).*(--|%\)) ?$|\(END\) ?$|^lines \d+-\d+`, // a pager
		`^\? |(?i)\b(press|hit) (enter|return|any key)|按任意键`,
	}, "|"))
})

// seemsToAsk reports whether a program is probably waiting for an answer.
func (s scene) seemsToAsk() bool {
	lookalike := regexp.MustCompile(`\d/\d+[)\]]\s*$|(</\w+|/)>\s*$`) // a count of steps, or markup
	return s.silence >= askingSilence && s.selection == nil &&
		promptPattern().MatchString(s.lastLine) && !lookalike.MatchString(s.lastLine)
}

// noteOfWaiting is for a wait or a timeout that has run out. The caller says how
// its user can answer a question, and get a terminal.
func (s scene) noteOfWaiting(toAnswer, forTerminal string) string {
	switch {
	case s.wantsTerminal:
		return "It draws a full screen, which needs a terminal: " + forTerminal + "."
	case s.seemsToAsk():
		return fmt.Sprintf("It seems to be waiting for an answer to %q: %s.", strings.TrimSpace(s.lastLine), toAnswer)
	}
	return ""
}

// noteOfSelection says what cleaning hides of a full screen.
func noteOfSelection(s *selection) string {
	if s == nil {
		return ""
	}
	note := fmt.Sprintf("The cursor is on row %d of the screen, in column %d.", s.row, s.column)
	if len(s.reversed) > 0 {
		note += ` Highlighted: "` + strings.Join(s.reversed, `", "`) + `".`
	}
	return note
}

// A terminalSize is in cells. It is zero if it is not known.
type terminalSize struct{ columns, rows int }

// noteOfSize is for a terminal whose size is now another than at the last look.
func noteOfSize(now terminalSize) string {
	if now == (terminalSize{}) || now == (terminalSize{terminalColumns, terminalRows}) {
		return ""
	}
	return fmt.Sprintf("The terminal was set to %dx%d, but it is still shown at %dx%d, so a full screen may look wrong. "+
		"To undo that: stty cols %[3]d rows %[4]d", now.columns, now.rows, terminalColumns, terminalRows)
}

// noteOfSpelledKey is for input that names a key, where the key itself was probably meant.
func noteOfSpelledKey(input string) string {
	if strings.HasSuffix(input, `\n`) {
		return `The input ended in a backslash and an n, which were sent as those two characters. ` +
			`For Enter, send a real newline: in JSON "\n", with one backslash.`
	}
	name, character := spelledKey(input)
	if name == "" {
		return ""
	}
	return fmt.Sprintf(`The input was sent as letters. For %s, send the character itself: in JSON "%s", with one backslash.`,
		name, character)
}

// spelledKey returns the key that input consists of, and how JSON writes what that key sends.
func spelledKey(input string) (name, character string) {
	const longest = len("<Control-Escape>\r\n")
	if len(input) > longest {
		return "", ""
	}
	text := strings.TrimRight(input, "\r\n")
	isBare := text == input
	if strings.HasPrefix(text, "<") && strings.HasSuffix(text, ">") && len(text) > len("<>") {
		text = text[1 : len(text)-1]
	}
	control := regexp.MustCompile(`^(?:C-|\^|(?i:ctrl|control)[-+ ])([A-Za-z])$`).FindStringSubmatch(text)
	code := regexp.MustCompile(`^\\(?:x|u00)([01][\da-fA-F])$|^\\(0[0-3][0-7])$`).FindStringSubmatch(text)
	cursor := regexp.MustCompile(`^(?:\\e|\\x1[bB]|\\u001[bB]|\\033|\^\[)\[([A-D])$`).FindStringSubmatch(text)
	switch {
	case control != nil:
		return controlKey(control[1][0] & 0x1f)
	case code != nil:
		hexadecimal, _ := strconv.ParseUint(code[1], 16, 8)
		octal, _ := strconv.ParseUint(code[2], 8, 8)
		return controlKey(byte(hexadecimal + octal))
	case cursor != nil:
		return "that cursor key", `\u001b[` + cursor[1]
	}
	switch strings.ToLower(text) {
	case "enter", `\r`:
		return controlKey('\r')
	case "esc", "escape", `\e`, "^[":
		return controlKey(escape)
	}
	// These are ordinary words too, so they count only in the form that names a key.
	if i := slices.Index([]string{"Up", "Down", "Right", "Left"}, text); i >= 0 && isBare {
		return text, `\u001b[` + string(rune('A'+i))
	}
	if text == "Tab" && isBare {
		return text, `\t`
	}
	return "", ""
}

// controlKey is spelledKey for a control character.
func controlKey(code byte) (name, character string) {
	switch code {
	case '\r', '\n':
		return "Enter", `\n`
	case escape:
		return "Esc", `\u001b`
	}
	return "Ctrl-" + string(rune(code+'@')), fmt.Sprintf(`\u%04x`, code)
}

// noteOfPassingChange is for a command that succeeded, and whose only effect was on its own shell.
func noteOfPassingChange(command string) string {
	command = strings.Trim(command, "; \t\r\n")
	// Few commands get past this test, and so few pay for a pattern.
	if !startsWith([]byte(command), "cd ", "export ", "source ", ". ") {
		return ""
	}
	command = withoutQuoted(command)
	if strings.ContainsAny(command, ";&|<>\n") || strings.HasPrefix(command, "export ") && !strings.Contains(command, "=") {
		return ""
	}
	return "Each call is a new shell, so this has no effect on later ones. " +
		"Pass cwd or env, or put it before the command with &&."
}

// refusals are how programs report the errors that a limit on writes causes.
var refusals = []string{
	"ermission denied", "EACCES", "PermissionError", "AccessDenied",
	"权限不够", "Keine Berechtigung", "Permission non accord",
	"ross-device link", "EXDEV", "跨设备链接", "no new privileges",
}

// tellsOfRefusal reports whether text has a line about what may be a refused write or link.
func tellsOfRefusal(text []byte) bool {
	for _, refusal := range refusals {
		if !bytes.Contains(text, []byte(refusal)) {
			continue
		}
		otherCause := regexp.MustCompile(`(^|[^\w/.-])/(proc|sys)/|denied \(publickey|denied, please try`)
		for line := range bytes.Lines(text) {
			if bytes.Contains(line, []byte(refusal)) && !otherCause.Match(line) && !isSource(line) {
				return true
			}
		}
	}
	return false
}

// holdingFilterPattern matches a command whose last stage prints nothing until its input ends.
var holdingFilterPattern = lazyPattern(`[^|]\|&?\s*(tail|sort)(\s('[^']*'|"[^"]*"|>&|[^'";&|>\n])*)?[\s;]*$`)

// noteOfFilter is for a command that has printed nothing when a wait runs out.
func (x *execution) noteOfFilter() string {
	match := holdingFilterPattern().FindStringSubmatch(x.command)
	if match == nil {
		return ""
	}
	note := fmt.Sprintf("The command ends in | %s, which prints only at its end.", match[1])
	if runtime.GOOS == "linux" && !x.terminal { // see isFilter; a terminal hangs a filter up with its shell
		note += " stop_job shows what it holds."
	}
	return note
}
