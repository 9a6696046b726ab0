package main

import (
	"errors"
	"fmt"
	"strings"
)

// This file recognizes the commands that bash 3, the bash of macOS, misreads. It looks for the end
// of $(...) without knowing of here-documents, so an odd quote in the message of
// git commit -m "$(cat <<'EOF' ...)" changes the command.

var (
	// hereDocumentPattern matches the start of a here-document. Group 1 is its delimiter.
	hereDocumentPattern = lazyPattern(`[^<]<<-?[ \t]*["'\\]?([^\s"'<>;&|()]+)["']?`)
	// openSubstitutionPattern matches a text that ends inside $( or <(.
	openSubstitutionPattern = lazyPattern(`[$<>]\((?:[^()'"]|'[^']*'|"[^"]*"|\([^()]*\))*$`)
	// oldBashPattern matches what bash --version prints before version 4, in any language.
	oldBashPattern = lazyPattern(`^\D* [0-3]\.\d`)
)

// hasNestedHereDocument reports whether a command has a here-document inside $( or <(. It skips the
// text of other here-documents, which may be a script that is only written to a file.
func hasNestedHereDocument(command string) bool {
	for strings.Contains(command, "<<") {
		found := hereDocumentPattern().FindStringSubmatchIndex(command)
		if found == nil {
			break
		}
		if openSubstitutionPattern().MatchString(command[:found[0]+1]) {
			return true
		}
		delimiter := command[found[2]:found[3]]
		command = command[found[1]:]
		firstLine, _, _ := strings.Cut(command, "\n")
		if _, rest, ok := strings.Cut(command+"\n", "\n"+delimiter+"\n"); ok {
			command = firstLine + "\n" + rest
		}
	}
	return false
}

// inPlaceOfOldBash returns the shell for a command that an old bash would misread.
func (m machine) inPlaceOfOldBash(command string) (shell, error) {
	zsh, err := m.find("zsh")
	if includes([]byte(command), "PIPESTATUS", "BASH_") {
		err = errors.New("it would leave PIPESTATUS and the BASH_ variables empty")
	}
	if err != nil {
		return zsh, fmt.Errorf("this old bash misreads a here-document inside $(...), and zsh cannot take its place (%w), "+
			"so nothing was run; give the here-document to the program itself, as in: git commit -F - <<'EOF'", err)
	}
	return zsh, nil
}
