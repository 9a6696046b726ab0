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

// This file finds the secret values in environment variables. It also defines the masker, the
// cleaner's last stage, which replaces those values in the output.

const (
	// minSecret is the length below which a value is too likely to be ordinary text.
	minSecret = 8
	// A gram is a run of gramSize bytes. To be fast, the search hashes only one gram in every
	// gramStep bytes of text. The step is small enough that one of the hashed grams lies within the
	// first minSecret bytes of any secret.
	gramSize = 4
	gramStep = minSecret - gramSize + 1
	gramBits = 13 // the size of a gram's hash, in bits
)

// A secret is one value to hide.
type secret struct {
	name   string // the name of the variable
	value  []byte // never contains a newline
	prefix uint64 // the first minSecret bytes of value, for a quick comparison
}

// secrets is the set of values to hide. It does not change after findSecrets returns it.
type secrets struct {
	list []secret // sorted by length, longest first
	// grams is indexed by the hash of a gram. Bit n is set if some secret has a gram with that hash
	// at offset n.
	grams [1 << gramBits]uint8
}

// These patterns find secrets inside a variable's value, whatever the variable's name is. They match
// the credentials in https://user:password@host, and the password in a connection string.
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
		// Compiling the patterns would slow down every start, so they are used only if they can match.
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
				s.add(name, match[2]) // up to the next space, as in PostgreSQL
				if !strings.Contains(match[1][len(match[2]):], "=") {
					s.add(name, match[1]) // up to the next semicolon, as in ODBC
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

// isSecretName reports whether a variable's name suggests that its value is a secret. It is true
// for API_KEY and GITHUB_TOKEN, and false for KEYBOARD and TOKEN_FILE.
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
		return slices.Contains([]string{"TOKEN", "SECRET", "PASSWD", "PASSPHRASE"}, word) ||
			strings.HasSuffix(word, "PASSWORD")
	})
}

const (
	digits       = "0123456789"
	lowerLetters = "abcdefghijklmnopqrstuvwxyz"
	upperLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// looksRandom reports whether text looks like a generated token: it is long, and mixes digits with
// letters of both cases.
func looksRandom(text string) bool {
	const minLength = 16
	return len(text) >= minLength &&
		strings.ContainsAny(text, digits) &&
		strings.ContainsAny(text, lowerLetters) &&
		strings.ContainsAny(text, upperLetters)
}

// isOrdinary reports whether a value is likely to appear in output for other reasons, so that
// masking it would hide useful text. Examples are 10000000, created_at and /etc/app.key.
func isOrdinary(value string) bool {
	const (
		maxPhrase = 19 // the longest value that can count as a number or as plain words
		maxWord   = 12 // the longest run of letters that can count as a word
	)
	switch {
	case len(value) < minSecret:
		return true
	case value[0] == '/': // a path, unless it is base64
		return !looksRandom(value) || strings.Trim(value, digits+lowerLetters+upperLetters+"/+=") != ""
	case isLetter(value[0]) && startsWith([]byte(value[1:]), `:\`, ":/"), // a Windows path with a drive
		strings.HasPrefix(value, `\\`): // a UNC path
		return true
	case len(value) > maxPhrase:
		return false
	}
	words := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" _-.,", r) })
	isNotWord := func(word string) bool {
		return len(word) > maxWord || strings.Trim(word, lowerLetters+upperLetters) != ""
	}
	return strings.Trim(value, digits+".") == "" || !slices.ContainsFunc(words, isNotWord)
}

// add adds a value to the set, unless it is ordinary text. Quoting, as by set -x or in JSON,
// changes some characters, so add also adds the parts between those characters if they look random.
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

// marker returns the text that replaces the secret in output.
func (s secret) marker() string {
	return "[masked:" + s.name + "]"
}

// refuseMarkers returns an error if any of the texts, which are about to be given to a command,
// contains the marker of a secret. The receiver may be nil.
func (s *secrets) refuseMarkers(texts ...string) error {
	for i := 0; s != nil && i < len(s.list); i++ {
		found := s.list[i]
		if slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, found.marker()) }) {
			return fmt.Errorf("%s only stands for a secret, and writing it back would destroy the real value, "+
				"so nothing was done; use $%s in the command, or search for masked:%[2]s without the brackets",
				found.marker(), found.name)
		}
	}
	return nil
}

// gramHash returns the hash of the first gramSize bytes of text.
func gramHash(text []byte) uint32 {
	return binary.LittleEndian.Uint32(text) * 0x9e3779b1 >> (32 - gramBits)
}

// index returns the offset of the first secret in text, and that secret. If two secrets start at
// the same offset, it returns the longer. found is nil if text contains no secret.
func (s *secrets) index(text []byte) (start int, found *secret) {
	for ; len(text)-start >= minSecret; start += gramStep {
		offsets := s.grams[gramHash(text[start+gramStep-1:start+minSecret])]
		for offsets != 0 {
			largest := bits.Len8(offsets) - 1 // the largest offset gives the earliest start
			offsets &^= 1 << largest
			if found := s.matchPrefix(text[start+gramStep-1-largest:]); found != nil {
				return start + gramStep - 1 - largest, found
			}
		}
	}
	return 0, nil
}

// matchPrefix returns the longest secret that text starts with, or nil.
func (s *secrets) matchPrefix(text []byte) *secret {
	if len(text) < minSecret {
		return nil
	}
	prefix := binary.LittleEndian.Uint64(text)
	for i := range s.list {
		if s.list[i].prefix == prefix && bytes.HasPrefix(text, s.list[i].value) {
			return &s.list[i]
		}
	}
	return nil
}

// partialMatch finds the longest suffix of text that is the incomplete start of a secret. It
// returns the offset of that suffix, and the secret. If there is no such suffix, it returns
// len(text) and nil.
func (s *secrets) partialMatch(text []byte) (start int, found *secret) {
	from := max(0, len(text)-len(s.list[0].value))
	for start = from + lastLineStart(text[from:]); start < len(text); start++ {
		for i, candidate := range s.list {
			if len(text)-start < len(candidate.value) && bytes.HasPrefix(candidate.value, text[start:]) {
				return start, &s.list[i]
			}
		}
	}
	return start, nil
}

// mask returns a complete text with its secrets replaced by markers. If the receiver is nil, mask
// returns text unchanged.
func (s *secrets) mask(text string) string {
	if s == nil {
		return text
	}
	var masked strings.Builder
	m := masker{secrets: s, next: &masked}
	m.writeMasked([]byte(text), inputComplete)
	return masked.String()
}

// A masker replaces each secret by [masked:NAME]. If its input ends with what may be the start of a
// secret, it holds those bytes back, so its output does not depend on how the input was split.
type masker struct {
	secrets *secrets
	next    io.Writer
	held    []byte   // the end of the input, which may be the start of a secret
	flushed int      // how many bytes of held a flush has already passed on
	names   []string // the variables whose values have been masked, in order of first appearance
}

// Write masks p and passes it on, except for the bytes that must be held back. It never fails.
func (m *masker) Write(p []byte) (int, error) {
	text := p
	if len(m.held) > 0 {
		text = append(m.held, p...)
	}
	m.held = append(m.held[:0], m.writeMasked(text, inputUnfinished)...)
	return len(p), nil
}

// flush is called when a stream is read before it has ended. It passes on the held bytes only if
// they are few enough to be ordinary text. If they turn out to start a secret, the rest of that
// secret is still masked.
func (m *masker) flush() {
	if len(m.held) < minSecret {
		m.writePlain(m.held)
		m.flushed = len(m.held)
	}
}

// maskHeld replaces the held bytes by a marker, unless they are few enough to be ordinary text. It
// is called when a command is being stopped, since the output may have been cut off in the middle
// of a secret.
func (m *masker) maskHeld() {
	if len(m.held) >= minSecret {
		_, found := m.secrets.partialMatch(m.held)
		m.writeMarker(found)
		m.held = nil
	}
}

// end passes on what is held back, since nothing more will come.
func (m *masker) end() {
	m.held = m.writeMasked(m.held, inputComplete)
}

// writeMasked masks text and passes it on. It returns the suffix that must wait for more input.
func (m *masker) writeMasked(text []byte, state inputState) (rest []byte) {
	for {
		safeEnd := len(text)
		if state == inputUnfinished {
			safeEnd, _ = m.secrets.partialMatch(text)
		}
		start, found := m.secrets.index(text)
		if found == nil || start >= safeEnd {
			m.writePlain(text[:safeEnd])
			return text[safeEnd:]
		}
		m.writePlain(text[:start])
		m.writeMarker(found)
		text = text[start+len(found.value):]
	}
}

// writePlain passes on text unmasked, without the bytes that a flush has already passed on.
func (m *masker) writePlain(text []byte) {
	n := min(m.flushed, len(text))
	m.flushed -= n
	m.next.Write(text[n:])
}

// writeMarker passes on the marker of a secret, and records the name of its variable.
func (m *masker) writeMarker(found *secret) {
	m.flushed = 0
	io.WriteString(m.next, found.marker())
	if !slices.Contains(m.names, found.name) {
		m.names = append(m.names, found.name)
	}
}

// preview returns what the masker would pass on after Write(more) and flush. It does not change the
// masker.
func (m *masker) preview(more []byte) []byte {
	var masked bytes.Buffer
	trial := masker{secrets: m.secrets, next: &masked, held: bytes.Clone(m.held), flushed: m.flushed}
	trial.Write(more)
	trial.flush()
	return masked.Bytes()
}
