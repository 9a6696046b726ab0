package main

import "testing"

// These tests cover which command lines count as reading text on purpose.

func TestRunRecognizesCommandsThatPrintRequestedText(t *testing.T) {
	for command, want := range map[string]bool{
		"cat a": true, "make 2>&1 | tail -500": true, "cd x && git -C y diff\n": true, "sed -n '1p;5p' a;": true,
		"/usr/bin/grep a b 2>/dev/null": true, "Get-Content a.txt": true, "sh -c 'cd x; head a'": true,
		"git log \\\n --stat": true, "cat<a": true, "cat a; make": true, "for f in *; do head $f; done": true,
		"LC_ALL=C sudo sort a": true, "grep '>' a": true,
		"find . -exec cat {} +": true, "docker compose logs": true, "cat a >&2": true,

		"make": false, "go test ./diff": false, "./cat-test.sh": false, "make | tee log": false, "cargo test sort": false,
		"pytest -k 'a; cat b'": false, "sed -i s/a/b/ f && make": false, "cat a >b; make": false,
		"make # then; cat it": false, "git commit -m show": false, "cat >f <<E\nx\nE\nmake": false,
	} {
		equal(t, command, purposeOf([]string{command}).reads, want)
	}
}

func TestRunRecognizesAProgramBesideAReader(t *testing.T) {
	for command, want := range map[string]bool{
		"git diff; go test -v": true, "cat a && make": true, "cat a | python3 b.py": true, `cat a; "$PYTHON" b.py`: true,
		"grep a b || make": true, "for f in a b; do cat $f; make $f; done": true,

		"cat a": false, "make | tail": false, "make |\n tail": false, "cd . && grep a b; echo done": false,
		"set -e; sleep 5; tail a | tr a b": false,
		"cat a; false":                     false, "for f in *; do head ${f}; done # all": false, "cat a | wc -l; ls": false,
		"if [ -e a ]; then cat a; fi": false, "sh -c 'cat a'": false, "find . -exec cat {} +": false,
	} {
		equal(t, command, purposeOf([]string{command}).runs, want)
	}
}
