package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/bits"
	"regexp"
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

// findSecrets returns those among variables of the form NAME=value, or nil if there are none.
func findSecrets(variables []string) *secrets {
	passwordInURL := regexp.MustCompile(`://[^/:@\s]*:([^/\s]+)@`)
	s := new(secrets)
	for _, variable := range slices.Sorted(slices.Values(variables)) {
		name, value, _ := strings.Cut(variable, "=")
		if isSecretName(name) {
			for line := range strings.Lines(value) {
				s.add(name, strings.TrimSpace(line))
			}
		}
		for _, url := range passwordInURL.FindAllStringSubmatch(value, -1) {
			s.add(name, url[1])
		}
	}
	if s.list == nil {
		return nil
	}
	slices.SortStableFunc(s.list, func(a, b secret) int { return len(b.value) - len(a.value) })
	return s
}

func isSecretName(name string) bool {
	words := strings.FieldsFunc(strings.ToUpper(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	for i, word := range words {
		switch word {
		case "TOKEN", "SECRET", "PASSWD":
			return true
		case "KEY", "APIKEY", "PASS", "PAT", "CREDENTIALS":
			if i == len(words)-1 {
				return true
			}
		}
		if strings.HasSuffix(word, "PASSWORD") {
			return true
		}
	}
	return false
}

// add adds a value, unless it is also ordinary text: short, a plain word or an absolute path.
func (s *secrets) add(name, value string) {
	if len(value) < minSecret || strings.Trim(value, "abcdefghijklmnopqrstuvwxyz") == "" {
		return
	}
	isWindowsPath := startsWith([]byte(value[1:]), `:\`, ":/") && isLetter(value[0]) || strings.HasPrefix(value, `\\`)
	isUnixPath := value[0] == '/' && !strings.ContainsAny(value, "+=") // base64 can start with a slash too
	if isWindowsPath || isUnixPath {
		return
	}
	s.list = append(s.list, secret{name, []byte(value), binary.LittleEndian.Uint64([]byte(value))})
	for offset := range gramStep {
		s.grams[gramHash([]byte(value[offset:]))] |= 1 << offset
	}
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

// unfinished returns where the end of text may be the start of a secret, or the length of text.
func (s *secrets) unfinished(text []byte) int {
	from := max(0, len(text)-len(s.list[0].value))
	for start := from + lineStart(text[from:]); start < len(text); start++ {
		for _, candidate := range s.list {
			if len(text)-start < len(candidate.value) && bytes.HasPrefix(candidate.value, text[start:]) {
				return start
			}
		}
	}
	return len(text)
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

// A masker replaces each secret by [masked:NAME]. It holds back an end that may
// be the start of one, so its result does not depend on how the text was split.
type masker struct {
	secrets *secrets
	next    io.Writer
	held    []byte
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

// flush passes on what is held back. A secret that this divides is not found.
func (m *masker) flush() {
	m.held = m.pass(m.held, inputComplete)
}

// pass masks text and passes it on. It returns the end that has to wait for more.
func (m *masker) pass(text []byte, state inputState) (rest []byte) {
	for {
		sure := len(text)
		if state == inputUnfinished {
			sure = m.secrets.unfinished(text)
		}
		start, found := m.secrets.index(text)
		if found == nil || start >= sure {
			m.next.Write(text[:sure])
			return text[sure:]
		}
		m.next.Write(text[:start])
		m.next.Write([]byte("[masked:" + found.name + "]"))
		if !slices.Contains(m.names, found.name) {
			m.names = append(m.names, found.name)
		}
		text = text[start+len(found.value):]
	}
}

// preview returns what more text and a flush would pass on, and how many of its
// last bytes may be the start of a secret.
func (m *masker) preview(more []byte) (text []byte, unsure int) {
	var masked bytes.Buffer
	trial := masker{secrets: m.secrets, next: &masked}
	rest := trial.pass(slices.Concat(m.held, more), inputUnfinished)
	sure := masked.Len()
	trial.pass(rest, inputComplete)
	return masked.Bytes(), masked.Len() - sure
}
