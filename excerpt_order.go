package main

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"slices"
)

// This file decides in which order failures get room. Failures are alike if their messages differ
// only in values and names. The first of each group of alike failures comes first. The others
// follow, the most unlike first, because two bugs can both say "expected 4, got 5".

const (
	// coreSize is how many bytes of details a failure gets before any failure gets more.
	coreSize = 600
	// wholeSize is the most bytes of details that a failure gets. The rest of it counts as context.
	wholeSize = 2 << 10
	// maxEarlyMentions is how many mentions of one form are shown with the messages of the groups.
	maxEarlyMentions = 4
	// maxOrdered and maxOrderedAlike limit the memory for a text with very many failures: how many
	// are put in order, in all and of one group. The others can still be shown as context.
	maxOrdered      = 4000
	maxOrderedAlike = 1000
)

// A failureOrder lists the lines of a text's failures, in the order in which they get room.
type failureOrder struct {
	groups []span // the first failure of each group: all names and messages, and then the details
	rest   []span // the other lines of those failures
	unlike []span // failed tests with a new message or place
	alike  []span // the other failures, except for repeats
	names  []span // the names of what is left

	unlikeTests []span // the message of each failed test that has a new message or place
	starts      []span // the first line of each failure that is not a repeat
	// isCountable says that each failure is in starts exactly once. Many tools list a failure
	// twice, in different forms.
	isCountable bool
}

// A likeness holds hashes of what a failure may have in common with others.
type likeness struct {
	form      uint32 // the indent and the first word of its first line
	shape     uint32 // its message without values and names
	words     uint32 // its message and values without numbers
	text      uint32 // its message and values exactly, and its place
	file      uint32
	placeHash uint32
}

// likenessOf returns the likeness of a failure.
func (e *excerpter) likenessOf(f failure, lines scoredLines) (l likeness) {
	textOf := func(i int) []byte { return unwrapTestEvent(e.trimLabel(readSpan(e.text, lines[i].span))) }
	l.form = uint32(lines[f.start].indent)
	if first := lines[f.start]; !first.hasLocation || first.role == headingRole { // else it may start with a file
		for word := range bytes.FieldsSeq(textOf(f.start)) {
			l.form = mixHash(l.form, shapeHash(clip(word, len("FAIL"))))
			break
		}
	}
	l.shape = messageShape(textOf(f.message))
	if f.place >= 0 {
		if place := placePattern().FindSubmatch(textOf(f.place)); place != nil {
			l.placeHash = crc32.ChecksumIEEE(place[0])
			l.file = crc32.ChecksumIEEE(place[1])
		}
	}
	if !f.isTest && len(f.names) > 0 && l.file == 0 { // a linter names the file above its messages
		l.file = lines[f.names[0]].exactHash
		l.placeHash = l.file
	}
	l.text = l.placeHash
	if f.isTest && l.placeHash == 0 { // only its name tells it from another test's failure
		l.text = mixHash(0, lines[f.start].exactHash)
	}
	for i := f.message; i < f.end; i++ {
		if role := lines[i].role; i == f.message || role == valueRole || role == messageRole {
			l.words = mixHash(l.words, lines[i].hash)
			l.text = mixHash(l.text, lines[i].exactHash)
		}
	}
	return l
}

// messageShape returns a hash of the ordinary words in a message. It ignores what is in quotes or
// brackets, and names such as a.c:12 and max_size, but not the type of an exception.
func messageShape(message []byte) (shape uint32) {
	for _, field := range bytes.Fields(quotedValuePattern().ReplaceAll(message, []byte{' '})) {
		if !bytes.ContainsAny(field, "/_.") || endsWith(bytes.TrimSuffix(field, []byte{':'}), "Error", "Exception") {
			shape += lineHash(field, nil)
		}
	}
	return cmp.Or(shape, lineHash(message, nil)) // a JSON record is all in brackets
}

// quotedValuePattern matches a value or a name that is in quotes or brackets.
var quotedValuePattern = lazyPattern(`\B'.*'|".*"|‘.*’|「.*」|\(.*\)|\{.*\}|<.*>|\[[^\]]*\]`)

// A comparedFailure is a failure, with what it has in common with earlier failures.
type comparedFailure struct {
	failure
	likeness
	// copies counts the earlier failures with the same words at the same place. neighbours counts
	// those with the same words anywhere, or with the same shape in the same file if they are fewer.
	copies, neighbours int
}

// A tally counts failures by the fields of their likeness that are set in its keys.
type tally map[likeness]int

// add counts one more failure, and returns how many came before it.
func (t tally) add(key likeness) int {
	t[key]++
	return t[key] - 1
}

// orderFailures puts the failures of blocks in order.
//
// Some failures are only mentions, as in the lists of names before and after a runner's reports. A
// mention is a bare name, or has a form that never gives a place, in a text where other failures do.
// The first few distinct mentions of each form come early, since a rare form is a verdict.
func (e *excerpter) orderFailures(blocks []block, lines scoredLines) (o failureOrder) {
	all := o.withoutRepeats(e, blocks, lines)
	formHasPlace := map[uint32]bool{}
	var anyHasPlace, testHasPlace bool
	for _, f := range all {
		if f.placeHash != 0 {
			formHasPlace[f.form] = true
			anyHasPlace = true
			testHasPlace = testHasPlace || f.isTest
		}
	}
	var firsts, others []comparedFailure
	var early []span
	earlier := tally{}
	for _, f := range all {
		isMention := testHasPlace && !formHasPlace[f.form] || anyHasPlace && f.body == nil
		o.isCountable = o.isCountable && f.form == all[0].form && !isMention
		if isMention {
			isDistinct := earlier.add(likeness{form: f.form, words: f.words}) == 0
			if isDistinct && earlier.add(likeness{form: f.form}) < maxEarlyMentions {
				early = append(early, f.head...)
			}
			o.names = append(o.names, f.head[0])
			continue
		}
		// A place or a file may be 0, so 1 is added to keep the keys apart.
		f.copies = earlier.add(likeness{words: f.words, placeHash: f.placeHash + 1})
		f.neighbours = min(earlier.add(likeness{words: f.words}), earlier.add(likeness{shape: f.shape, file: f.file + 1}))
		o.starts = append(o.starts, lines[f.start].span)
		if f.isTest && f.copies == 0 && f.body != nil {
			o.unlikeTests = append(o.unlikeTests, lines[f.message].span)
		}
		switch nth := earlier.add(likeness{shape: f.shape}); {
		case nth == 0:
			firsts = append(firsts, f)
		case f.isTest || nth < maxRepeats:
			others = append(others, f)
		}
	}
	o.addGroups(firsts, early, lines)
	o.addOthers(others)
	return o
}

// withoutRepeats returns the failures of blocks, except for those that have the same text at the
// same place as an earlier failure. It adds the names of such repeats to o.names, and sets their
// scores to 0, so that they are not taken for context.
func (o *failureOrder) withoutRepeats(e *excerpter, blocks []block, lines scoredLines) (failures []comparedFailure) {
	o.isCountable = true
	earlier := tally{}
	for _, b := range blocks {
		f := lines.failureOf(b)
		l := e.likenessOf(f, lines)
		switch {
		case earlier.add(likeness{text: l.text}) > 0:
			for i := f.start; i < f.end; i++ {
				lines[i].score = 0
			}
			if f.isTest {
				o.names = append(o.names, f.head[0])
				o.isCountable = false
			}
		case earlier.add(likeness{shape: l.shape}) >= maxOrderedAlike, len(failures) == maxOrdered:
			o.isCountable = false
		default:
			failures = append(failures, comparedFailure{failure: f, likeness: l})
		}
	}
	return failures
}

// addGroups sets o.groups and o.rest, given the first failure of each group. The text's first failure
// comes first, since it often causes the rest. Then come failed tests, and then the highest scores.
func (o *failureOrder) addGroups(firsts []comparedFailure, mentions []span, lines scoredLines) {
	priority := func(f comparedFailure) float32 {
		if f.isTest {
			return 2 * failureScore
		}
		return lines[f.message].spreadScore
	}
	slices.SortStableFunc(firsts[min(1, len(firsts)):], func(a, b comparedFailure) int {
		return cmp.Compare(priority(b), priority(a))
	})
	var heads, places, cores, wholes []span
	for _, f := range firsts {
		heads = append(heads, f.head...)
		places = append(places, firstBytes(f.details, 0)...)
		cores = append(cores, firstBytes(f.details, coreSize)...)
		if f.isTest { // a long stack that is only logged must not crowd out the end of the text
			wholes = append(wholes, firstBytes(f.details, wholeSize)...)
		}
		o.rest = append(o.rest, firstBytes(f.body, wholeSize)...)
	}
	o.groups = slices.Concat(heads, places, cores, mentions, wholes)
}

// addOthers adds the failures that are not the first of their group to o.unlike and o.alike.
func (o *failureOrder) addOthers(others []comparedFailure) {
	slices.SortStableFunc(others, func(a, b comparedFailure) int {
		return cmp.Or(a.copies-b.copies, a.neighbours-b.neighbours)
	})
	for _, f := range others {
		size := int64(coreSize)
		if !f.isTest {
			size = 0 // a compiler's message needs only its place
		}
		shown := slices.Concat(f.head, firstBytes(f.details, size))
		if f.isTest && f.copies == 0 {
			o.unlike = append(o.unlike, shown...)
		} else {
			o.alike = append(o.alike, shown...)
		}
	}
}

// firstBytes returns the first spans, up to and including the span that reaches size bytes in all.
func firstBytes(spans []span, size int64) []span {
	for i, s := range spans {
		size -= s.size()
		if size <= 0 {
			return spans[:i+1]
		}
	}
	return spans
}
