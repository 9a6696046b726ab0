package main

import (
	"encoding/binary"
	"math/bits"
	"sort"
	"unicode"
	"unicode/utf8"
)

// fit lays text out from a column, up to the column limit. It returns how many
// bytes fit, marks on the last character included, and the column after them.
func fit(text []byte, column, limit int) (n, end int) {
	for n < len(text) {
		if b := text[n]; ' ' <= b && b < utf8.RuneSelf {
			if column >= limit {
				break
			}
			narrow := asciiLength(text[n : n+min(len(text)-n, limit-column)])
			n, column = n+narrow, column+narrow
			continue
		}
		char, size := utf8.DecodeRune(text[n:])
		next := column + cellWidth(char)
		if char == '\t' {
			next = nextTab(column)
		}
		if next > limit {
			break
		}
		n, column = n+size, next
	}
	return n, column
}

// asciiLength returns how many bytes come before one that is not from space to DEL.
func asciiLength(text []byte) int {
	rest := text
	for ; len(rest) >= 8; rest = rest[8:] {
		word := binary.LittleEndian.Uint64(rest)
		// A byte below space borrows, which sets its high bit and spoils only later ones.
		if others := ((word - ' '*eachByte) | word) & highBits; others != 0 {
			return len(text) - len(rest) + bits.TrailingZeros64(others)/8
		}
	}
	for len(rest) > 0 && ' ' <= rest[0] && rest[0] < utf8.RuneSelf {
		rest = rest[1:]
	}
	return len(text) - len(rest)
}

const tabWidth = 8

func nextTab(column int) int {
	return column - column%tabWidth + tabWidth
}

// cellWidth returns how many cells a character fills.
func cellWidth(char rune) int {
	switch {
	case char < ' ':
		return 0
	case char < 0x300, 0x2500 <= char && char <= 0x25fc: // Latin; lines and blocks
		return 1
	case 0x4e00 <= char && char <= 0x9fff: // Han
		return 2
	case unicode.In(char, unicode.Mn, unicode.Me, unicode.Cf), 0x1160 <= char && char <= 0x11ff: // marks; Hangul endings
		return 0
	}
	i := sort.Search(len(wide), func(i int) bool { return wide[i].last >= char })
	if i < len(wide) && wide[i].first <= char {
		return 2
	}
	return 1
}

// wide holds Unicode 14's East Asian Wide and Fullwidth characters, with ranges
// joined across marks and unassigned code points.
var wide = [...]struct{ first, last rune }{
	{0x1100, 0x115f}, {0x231a, 0x231b}, {0x2329, 0x232a}, {0x23e9, 0x23ec}, {0x23f0, 0x23f0},
	{0x23f3, 0x23f3}, {0x25fd, 0x25fe}, {0x2614, 0x2615}, {0x2648, 0x2653}, {0x267f, 0x267f},
	{0x2693, 0x2693}, {0x26a1, 0x26a1}, {0x26aa, 0x26ab}, {0x26bd, 0x26be}, {0x26c4, 0x26c5},
	{0x26ce, 0x26ce}, {0x26d4, 0x26d4}, {0x26ea, 0x26ea}, {0x26f2, 0x26f3}, {0x26f5, 0x26f5},
	{0x26fa, 0x26fa}, {0x26fd, 0x26fd}, {0x2705, 0x2705}, {0x270a, 0x270b}, {0x2728, 0x2728},
	{0x274c, 0x274c}, {0x274e, 0x274e}, {0x2753, 0x2755}, {0x2757, 0x2757}, {0x2795, 0x2797},
	{0x27b0, 0x27b0}, {0x27bf, 0x27bf}, {0x2b1b, 0x2b1c}, {0x2b50, 0x2b50}, {0x2b55, 0x2b55},
	{0x2e80, 0x303e}, {0x3041, 0x3247}, {0x3250, 0x4dbf}, {0x4e00, 0xa4c6}, {0xa960, 0xa97c},
	{0xac00, 0xd7a3}, {0xf900, 0xfad9}, {0xfe10, 0xfe6b}, {0xff01, 0xff60}, {0xffe0, 0xffe6},
	{0x16fe0, 0x1b2fb}, {0x1f004, 0x1f004}, {0x1f0cf, 0x1f0cf}, {0x1f18e, 0x1f18e}, {0x1f191, 0x1f19a},
	{0x1f200, 0x1f320}, {0x1f32d, 0x1f335}, {0x1f337, 0x1f37c}, {0x1f37e, 0x1f393}, {0x1f3a0, 0x1f3ca},
	{0x1f3cf, 0x1f3d3}, {0x1f3e0, 0x1f3f0}, {0x1f3f4, 0x1f3f4}, {0x1f3f8, 0x1f43e}, {0x1f440, 0x1f440},
	{0x1f442, 0x1f4fc}, {0x1f4ff, 0x1f53d}, {0x1f54b, 0x1f54e}, {0x1f550, 0x1f567}, {0x1f57a, 0x1f57a},
	{0x1f595, 0x1f596}, {0x1f5a4, 0x1f5a4}, {0x1f5fb, 0x1f64f}, {0x1f680, 0x1f6c5}, {0x1f6cc, 0x1f6cc},
	{0x1f6d0, 0x1f6d2}, {0x1f6d5, 0x1f6df}, {0x1f6eb, 0x1f6ec}, {0x1f6f4, 0x1f6fc}, {0x1f7e0, 0x1f7f0},
	{0x1f90c, 0x1f93a}, {0x1f93c, 0x1f945}, {0x1f947, 0x1f9ff}, {0x1fa70, 0x1faff}, {0x20000, 0x3fffd},
}
