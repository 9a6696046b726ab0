package main

import "testing"

// These tests cover which commands an old bash would misread.

func TestDetectFindsANestedHereDocument(t *testing.T) {
	for command, want := range map[string]bool{
		"git commit -m \"$(cat <<'EOF'\nit's\nEOF\n)\"": true, "diff a <(cat <<-E\nx\nE\n)": true,
		"x=$(python3 - \"$(pwd)\" ')' <<E\nx\nE\n)": true, "cat >a <<E\nit's (\nE\nx=$(cat <<F\nx\nF\n)": true,

		"echo $(pwd)": false, "echo $((1<<n))": false, "echo $(cat <<<a)": false, "cat >$(pwd)/f <<E\n$(pwd)\nE": false,
		"cat >a.sh <<'E'\nx=$(cat <<F\n$BASH_SOURCE\nF\n)\nE": false,
	} {
		equal(t, command, hasNestedHereDocument(command), want)
	}
}
