package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"strings"
	"unicode"
)

// This file finds the secrets among some variables, and is the cleaner's last
// stage, which replaces their values.

const (
	// minSecret is the length below which a value is too likely to be ordinary text.
	minSecret = 8
	// The search looks at gramSize bytes in every gramStep. One such gram lies
	// within the first minSecret bytes of any secret.
	gramSize = 4
	gramStep = minSecret - gramSize + 1
	gramBits = 13 // of a gram's hash
)

// A secret is one value to hide.
type secret struct {
	name  string // of its variable
	value []byte // it has no newline
	start uint64 // its first minSecret bytes
}

// secrets are all that must be hidden. They never change.
type secrets struct {
	list []secret // the longest first
	// grams has, for a gram's hash, a bit for each offset at which some secret has that gram.
	grams [1 << gramBits]uint8
}

// These find the secrets inside any variable's value.
var (
	urlUserPattern  = lazyPattern(`://([^/@\s]+(?:@[^/@\s]+)*)@`)
	passwordPattern = lazyPattern(`(?i)password=(([^;&\s]*)[^;\n]*)`)
)

// findSecrets returns the secrets among variables of the form NAME=value, or nil if there are none.
func findSecrets(variables []string) *secrets {
	s := new(secrets)
	for _, variable := range slices.Sorted(slices.Values(variables)) {
		name, value, _ := strings.Cut(variable, "=")
		if isSecretName(name) || isSecretName(splitCamelCase(name)) {
			for line := range strings.Lines(value) {
				s.add(name, strings.TrimSpace(line))
			}
		}
		// Every run pays for this, so the patterns are compiled only if they can match.
		if strings.Contains(value, "://") && strings.Contains(value, "@") {
			for _, match := range urlUserPattern().FindAllStringSubmatch(value, -1) {
				user, password, hasPassword := strings.Cut(match[1], ":")
				s.add(name, password)
				if (!hasPassword || isOrdinary(password)) && looksRandom(user) {
					s.add(name, user)
				}
			}
		}
		if strings.Contains(strings.ToLower(value), "password=") {
			for _, match := range passwordPattern().FindAllStringSubmatch(value, -1) {
				s.add(name, match[2]) // up to the next space, as PostgreSQL has it
				if !strings.Contains(match[1][len(match[2]):], "=") {
					s.add(name, match[1]) // up to the next semicolon, as ODBC has it
				}
			}
		}
	}
	if s.list == nil {
		return nil
	}
	slices.SortStableFunc(s.list, func(a, b secret) int { return len(b.value) - len(a.value) })
	return s
}

// splitCamelCase puts an underscore between the words of a name such as authToken or APIToken.
func splitCamelCase(name string) string {
	isUpper := func(i int) bool { return name[i]-'A' < 26 }
	isLower := func(i int) bool { return i < len(name) && name[i]-'a' < 26 }
	var split []byte
	for i := range len(name) {
		if i > 0 && isUpper(i) && (isLower(i-1) || isLower(i+1)) {
			split = append(split, '_')
		}
		split = append(split, name[i])
	}
	return string(split)
}

func isSecretName(name string) bool {
	name = strings.ToUpper(name)
	words := strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) })
	if len(words) == 0 || name == "PWD" || strings.HasPrefix(name, "GIT_CONFIG_KEY_") {
		return false
	}
	switch words[len(words)-1] {
	case "URL", "NAME", "FILE", "PATH", "DIR":
		return false
	case "KEY", "KEYS", "APIKEY", "PASS", "PAT", "PWD", "AUTH", "CREDENTIALS":
		return true
	}
	return slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains([]string{"TOKEN", "SECRET", "PASSWD", "PASSPHRASE"}, word) || strings.HasSuffix(word, "PASSWORD")
	})
}

const (
	digits       = "0123456789"
	smallLetters = "abcdefghijklmnopqrstuvwxyz"
	capitals     = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

func looksRandom(text string) bool {
	const minRandom = 16
	return len(text) >= minRandom &&
		strings.ContainsAny(text, digits) && strings.ContainsAny(text, smallLetters) && strings.ContainsAny(text, capitals)
}

// isOrdinary reports whether a value is likely to appear in output for other reasons,
// so that masking it would hide the truth: 10000000, created_at or /etc/app.key.
func isOrdinary(value string) bool {
	const maxPhrase, maxWord = 19, 12
	switch {
	case len(value) < minSecret:
		return true
	case value[0] == '/': // a path, unless it is base64
		return !looksRandom(value) || strings.Trim(value, digits+smallLetters+capitals+"/+=") != ""
	case isLetter(value[0]) && startsWith([]byte(value[1:]), `:\`, ":/"), strings.HasPrefix(value, `\\`):
		return true
	case len(value) > maxPhrase:
		return false
	}
	words := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" _-.,", r) })
	isNoWord := func(word string) bool { return len(word) > maxWord || strings.Trim(word, smallLetters+capitals) != "" }
	return strings.Trim(value, digits+".") == "" || !slices.ContainsFunc(words, isNoWord)
}

// add adds a value, unless it is ordinary text. It also adds the parts that stay
// the same when the value is quoted, as by set -x or in JSON.
func (s *secrets) add(name, value string) {
	if isOrdinary(value) {
		return
	}
	isChangedByQuoting := func(r rune) bool { return r > unicode.MaxASCII || strings.ContainsRune("'\"\\$`", r) }
	for _, part := range append(strings.FieldsFunc(value, isChangedByQuoting), value) {
		isKnown := slices.ContainsFunc(s.list, func(known secret) bool { return string(known.value) == part })
		if isKnown || part != value && !looksRandom(part) {
			continue
		}
		s.list = append(s.list, secret{name, []byte(part), binary.LittleEndian.Uint64([]byte(part))})
		for offset := range gramStep {
			s.grams[gramHash([]byte(part[offset:]))] |= 1 << offset
		}
	}
}

func (s secret) marker() string {
	return "[masked:" + s.name + "]"
}

// refuseMarkers returns an error if a text for a command has the marker of a secret.
// It may be called on nil.
func (s *secrets) refuseMarkers(texts ...string) error {
	for i := 0; s != nil && i < len(s.list); i++ {
		found := s.list[i]
		if slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, found.marker()) }) {
			return fmt.Errorf("%s only stands for a secret, and writing it back would destroy the real value, so nothing "+
				"was done; use $%s in the command, or search for masked:%[2]s without the brackets", found.marker(), found.name)
		}
	}
	return nil
}

func gramHash(text []byte) uint32 {
	return binary.LittleEndian.Uint32(text) * 0x9e3779b1 >> (32 - gramBits)
}

// index returns the first secret in text and where it starts, or nil. Of two that start together it is the longer.
func (s *secrets) index(text []byte) (start int, found *secret) {
	for ; len(text)-start >= minSecret; start += gramStep {
		offsets := s.grams[gramHash(text[start+gramStep-1:start+minSecret])]
		for offsets != 0 {
			largest := bits.Len8(offsets) - 1 // which starts first
			offsets &^= 1 << largest
			if found := s.atStart(text[start+gramStep-1-largest:]); found != nil {
				return start + gramStep - 1 - largest, found
			}
		}
	}
	return 0, nil
}

// atStart returns the longest secret that text starts with, or nil.
func (s *secrets) atStart(text []byte) *secret {
	if len(text) < minSecret {
		return nil
	}
	start := binary.LittleEndian.Uint64(text)
	for i := range s.list {
		if s.list[i].start == start && bytes.HasPrefix(text, s.list[i].value) {
			return &s.list[i]
		}
	}
	return nil
}

// unfinished returns where the end of text may be the start of a secret, and that
// secret. If there is none, it returns the length of text.
func (s *secrets) unfinished(text []byte) (start int, found *secret) {
	from := max(0, len(text)-len(s.list[0].value))
	for start = from + lineStart(text[from:]); start < len(text); start++ {
		for i, candidate := range s.list {
			if len(text)-start < len(candidate.value) && bytes.HasPrefix(candidate.value, text[start:]) {
				return start, &s.list[i]
			}
		}
	}
	return start, nil
}

// mask returns a whole text with its secrets replaced. It may be called on nil, which has none.
func (s *secrets) mask(text string) string {
	if s == nil {
		return text
	}
	var masked strings.Builder
	m := masker{secrets: s, next: &masked}
	m.pass([]byte(text), inputComplete)
	return masked.String()
}

// A masker replaces each secret by [masked:NAME]. It holds back an end that may be
// the start of a secret, so its result does not depend on how the text was split.
type masker struct {
	secrets *secrets
	next    io.Writer
	held    []byte
	shown   int      // how many bytes of held a flush has already passed on
	names   []string // of the variables that it has masked, in order
}

func (m *masker) Write(p []byte) (int, error) {
	text := p
	if len(m.held) > 0 {
		text = append(m.held, p...)
	}
	m.held = append(m.held[:0], m.pass(text, inputUnfinished)...)
	return len(p), nil
}

// flush is for a read of a stream that goes on. It shows a start of a secret only if
// that is short enough to be ordinary text. The rest of the secret is still masked.
func (m *masker) flush() {
	if len(m.held) < minSecret {
		m.passPlain(m.held)
		m.shown = len(m.held)
	}
}

// maskHeld is for a command that is being stopped, and so may have been cut off in the middle of a secret.
func (m *masker) maskHeld() {
	if _, found := m.secrets.unfinished(m.held); len(m.held) >= minSecret {
		m.passMarker(found)
		m.held = nil
	}
}

// end passes on what is held back, since nothing more will come.
func (m *masker) end() {
	m.held = m.pass(m.held, inputComplete)
}

// pass masks text and passes it on. It returns the end that has to wait for more.
func (m *masker) pass(text []byte, state inputState) (rest []byte) {
	for {
		sure := len(text)
		if state == inputUnfinished {
			sure, _ = m.secrets.unfinished(text)
		}
		start, found := m.secrets.index(text)
		if found == nil || start >= sure {
			m.passPlain(text[:sure])
			return text[sure:]
		}
		m.passPlain(text[:start])
		m.passMarker(found)
		text = text[start+len(found.value):]
	}
}

func (m *masker) passPlain(text []byte) {
	n := min(m.shown, len(text))
	m.shown -= n
	m.next.Write(text[n:])
}

func (m *masker) passMarker(found *secret) {
	m.shown = 0
	io.WriteString(m.next, found.marker())
	if !slices.Contains(m.names, found.name) {
		m.names = append(m.names, found.name)
	}
}

// preview returns what more text and a flush would pass on.
func (m *masker) preview(more []byte) []byte {
	var masked bytes.Buffer
	trial := masker{secrets: m.secrets, next: &masked, held: bytes.Clone(m.held), shown: m.shown}
	trial.Write(more)
	trial.flush()
	return masked.Bytes()
}
