package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// This file finds secret values, and pieces of them, in a stream. It defines the masker, the
// cleaner's last stage. strip_secret.go decides which values are secret.

const (
	// A gram is a run of gramSize bytes. To be fast, the search hashes only one gram in every
	// gramStep bytes of text. The step is small enough that any minSecret bytes include a hashed gram.
	gramSize = 4
	gramStep = minSecret - gramSize + 1
	gramBits = 16 // the size of a gram's hash, in bits
	// maxGramUses limits the work for a value that repeats itself: a gram that is already listed so
	// often is listed again only at the start of a value.
	maxGramUses = 16
)

// secrets is a growing set of values to hide. It is safe for concurrent use. A nil *secrets means
// that masking is off.
type secrets struct {
	mu    sync.Mutex // held while adding
	index atomic.Pointer[secretIndex]
}

// A secretIndex lists where each gram is in the secret values. It never changes once it is built.
type secretIndex struct {
	list    []secret
	hasHash [1 << gramBits]bool // for each hash, whether some gram has it
	uses    map[uint32][]gramUse
}

// A gramUse is one occurrence of a gram in a secret.
type gramUse struct {
	secret *secret
	offset int
}

func gramHash(gram uint32) uint32 {
	return gram * 0x9e3779b1 >> (32 - gramBits)
}

// known returns the secrets in the set. The receiver may be nil.
func (s *secrets) known() []secret {
	if s == nil || s.index.Load() == nil {
		return nil
	}
	return s.index.Load().list
}

// add adds the secrets whose values are new to the set.
func (s *secrets) add(found []secret) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var list []secret
	seen := map[string]bool{}
	for _, candidate := range slices.Concat(s.known(), found) {
		if !seen[candidate.value] {
			list = append(list, candidate)
		}
		seen[candidate.value] = true
	}
	if len(list) == len(s.known()) {
		return
	}
	index := &secretIndex{list: list, uses: map[uint32][]gramUse{}}
	for i := range list {
		value := []byte(list[i].value)
		for offset := range len(value) - gramSize + 1 {
			gram := binary.LittleEndian.Uint32(value[offset:])
			index.hasHash[gramHash(gram)] = true
			if len(index.uses[gram]) < maxGramUses || offset < minSecret {
				index.uses[gram] = append(index.uses[gram], gramUse{&list[i], offset})
			}
		}
	}
	s.index.Store(index)
}

// A match is a run of at least minSecret bytes that a text and a secret have in common, and that
// cannot be made longer.
type match struct {
	secret     *secret
	start, end int // in the text
	offset     int // where it starts in the secret
}

// isIncomplete reports whether the secret goes on after the match.
func (m match) isIncomplete() bool {
	return m.offset+m.end-m.start < len(m.secret.value)
}

func (m match) revealsSecret() bool {
	return m.secret.isRevealedBy(m.offset, m.offset+m.end-m.start)
}

// matches returns the matches in text, by their start and then the longest first. A match may be
// listed twice, and one that lies within a secret may be missing.
func (x *secretIndex) matches(text []byte) (found []match) {
	for at := x.nextCandidate(text, 0); at < len(text); at = x.nextCandidate(text, at+gramStep) {
		next := at
		for _, use := range x.uses[binary.LittleEndian.Uint32(text[at:])] {
			m := use.extend(text, at)
			if m.end-m.start < minSecret {
				continue
			}
			found = append(found, m)
			if m.revealsSecret() { // look next only for a match that ends later
				next = max(next, m.end-minSecret+1-gramStep)
			}
		}
		at = next
	}
	slices.SortStableFunc(found, func(a, b match) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	return found
}

// nextCandidate returns the first of at, at+gramStep and so on whose gram may be in a match, or
// len(text). A match is long enough to include the gram two bytes earlier or later as well.
func (x *secretIndex) nextCandidate(text []byte, at int) int {
	isListed := func(at int) bool { return x.hasHash[gramHash(binary.LittleEndian.Uint32(text[at:at+gramSize]))] }
	for ; at+gramSize <= len(text); at += gramStep {
		if isListed(at) && (at >= 2 && isListed(at-2) || at+2+gramSize <= len(text) && isListed(at+2)) {
			return at
		}
	}
	return len(text)
}

// extend returns the longest match that has this use of a gram at text[at].
func (use gramUse) extend(text []byte, at int) match {
	value := use.secret.value
	m := match{secret: use.secret, start: at, end: at, offset: use.offset}
	for m.start > 0 && m.offset > 0 && text[m.start-1] == value[m.offset-1] {
		m.start--
		m.offset--
	}
	for m.end < len(text) && m.isIncomplete() && text[m.end] == value[m.offset+m.end-m.start] {
		m.end++
	}
	return m
}

// mask returns a complete text with its secrets replaced by markers. The receiver may be nil.
func (s *secrets) mask(text string) string {
	m := masker{secrets: s}
	return string(m.preview([]byte(text), atEnd))
}

// A masker replaces each secret by [masked:NAME]. If its input ends with what may be a part of a
// secret, it holds those bytes back, so its output does not depend on how the input was split.
type masker struct {
	secrets  *secrets // may be nil
	next     io.Writer
	stopping func() bool // reports whether the program is being stopped; may be nil

	held   []byte   // the end of the input, which may be a part of a secret
	passed int      // how many bytes of held have already been passed on, as text or as a marker
	masked []secret // the secrets that have been masked, in order of first appearance
}

// An occasion is why a masker passes on text. It decides what is held back.
type occasion int

const (
	atWrite occasion = iota // hold back whatever may turn out to be a secret
	atRead                  // hold back only what would reveal too much; the rest of a secret is still masked
	atEnd                   // hold back nothing
)

// Write masks p and passes it on, except for the bytes that must be held back. It never fails.
func (m *masker) Write(p []byte) (int, error) {
	text := p
	if len(m.held) > 0 {
		text = append(m.held, p...)
	}
	m.pass(text, atWrite)
	return len(p), nil
}

// pass masks text, which begins with m.held, and passes on as much as the occasion allows.
func (m *masker) pass(text []byte, why occasion) {
	var matches []match
	undecided := len(text) // more input may change how text[undecided:] is masked
	if m.secrets.known() != nil {
		matches = m.secrets.index.Load().matches(text)
		undecided = max(0, len(text)-minSecret+1)
		undecided += lastLineStart(text[undecided:])
	}
	safeEnd := len(text) // how far the text is passed on
	for _, found := range matches {
		if found.end < len(text) || !found.isIncomplete() {
			continue
		}
		undecided = min(undecided, found.start)
		if why == atRead && (found.offset == 0 || found.revealsSecret()) {
			safeEnd = min(safeEnd, found.start)
		}
	}
	if why == atWrite {
		safeEnd = undecided
	}
	isStopping := m.stopping != nil && m.stopping()
	for _, found := range matches {
		// A stop may cut a secret short, and a filter such as grep then adds a newline.
		wasCut := isStopping && found.offset == 0 && (found.end == len(text) || text[found.end] == '\n')
		if found.start < safeEnd && found.end > m.passed && (wasCut || found.revealsSecret()) {
			m.writeUpTo(text, found.start)
			m.writeMarker(*found.secret)
			m.passed = found.end
		}
	}
	m.writeUpTo(text, safeEnd)
	m.held = append(m.held[:0], text[undecided:]...)
	m.passed -= undecided
}

// writeUpTo passes on the bytes of text before end that have not been passed on yet.
func (m *masker) writeUpTo(text []byte, end int) {
	if end > m.passed {
		m.next.Write(text[m.passed:end])
		m.passed = end
	}
}

func (m *masker) writeMarker(found secret) {
	io.WriteString(m.next, found.marker())
	if !slices.Contains(m.masked, found) {
		m.masked = append(m.masked, found)
	}
}

// preview returns what the masker would pass on, on the given occasion, after Write(more). It does
// not change the masker.
func (m *masker) preview(more []byte, why occasion) []byte {
	var masked bytes.Buffer
	trial := masker{secrets: m.secrets, next: &masked, stopping: m.stopping, passed: m.passed}
	trial.pass(slices.Concat(m.held, more), why)
	return masked.Bytes()
}

// marker returns the text that replaces the secret in output.
func (s secret) marker() string {
	return "[masked:" + s.name + "]"
}

// origin returns the name of a secret that a command cannot get as $NAME, and where it is from. It
// returns "" for the whole value of an inherited variable.
func (s secret) origin() string {
	switch {
	case s.file != "":
		return s.name + " in " + s.file
	case s.isPart:
		return "a part of the variable " + s.name
	}
	return ""
}

// editAdvice says what to do about a secret that has an origin.
const editAdvice = "edit around it, as with sed, and never rewrite a file from what was shown"

// describeMasked returns a note on the secrets that were masked.
func describeMasked(masked []secret) string {
	const maxList = 1 << 10 // bytes
	list := func(items []string) string {
		items = slices.Compact(slices.Sorted(slices.Values(items)))
		return shorten(strings.Join(items, ", "), maxList)
	}
	var names, origins []string
	for _, s := range masked {
		if s.origin() == "" {
			names = append(names, s.name)
		} else {
			origins = append(origins, s.origin())
		}
	}
	note := "Secret values are shown as [masked:NAME]."
	if names != nil {
		note += " Commands get the real ones, so use the variable: " + list(names) + "."
	}
	if origins != nil {
		note += " For " + list(origins) + ", " + editAdvice + "."
	}
	return note
}

// refuseMarkers returns an error if text, which is about to be given to a command, contains the
// marker of a secret. The receiver may be nil.
func (s *secrets) refuseMarkers(text string) error {
	if !strings.Contains(text, "[masked:") {
		return nil
	}
	var refused *secret
	for _, found := range s.known() {
		// If a file and the environment both set a name, $NAME may be the wrong value.
		if strings.Contains(text, found.marker()) && (refused == nil || found.origin() != "") {
			refused = &found
		}
	}
	if refused == nil {
		return nil
	}
	advice := "use $" + refused.name + " in the command"
	if refused.origin() != "" {
		advice = "it is " + refused.origin() + ", so " + editAdvice
	}
	return fmt.Errorf("%s only stands for a secret, and writing it back would destroy the real value, "+
		"so nothing was done; %s; to search for it, leave out the brackets", refused.marker(), advice)
}
