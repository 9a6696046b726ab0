package main

import "strings"

// This file guesses from a command line whether its output is text that the caller asked to read.
// A brief reply must not take such text for a log.

var (
	// quotedText matches text that a shell does not run: a quoted string, an escaped character or a
	// comment. Group 1 is set if the string follows -c or -Command, so that another shell does run
	// it. Group 2 is the string.
	quotedText = lazyPattern(`(?s)(\s-[a-z]*c\s+|\s-Command\s+)?('[^']*'|"(\\.|[^"\\])*")|\\\W|(^|\s)#[^\n]*`)
	// viewerCommand matches a simple command that displays text, such as cat, grep or git diff. The
	// command may have prefixes such as sudo or NAME=value.
	viewerCommand = lazyPattern(`(?i)^\s*(([a-z_]\w*=\S*|-\S+|\d\S*|!|do|then|else|if|while|time|command|exec|env|sudo|timeout|xargs)\s+)*` +
		`(\S*/|\\)?([zb]?cat|[xb]z?cat|tac|nl|bat|g?sed|[gm]?awk|head|tail|less|more|[zef]?grep|rg|ag|jq|yq|cut|sort|uniq|column|diff|man|` +
		`journalctl|dmesg|type|findstr|get-content|gc|select-string|sls|select-object|` +
		`git(\s+(-[cC]\s+\S+|--\S+))*\s+(stash\s+)?(diff|show|log|blame|grep)|(docker|podman|kubectl)(\s+\S+){0,3}?\s+logs|gh\s.*--log\S*)` +
		`(\.exe)?(\s|<|$)`)
	// writesFile matches a simple command whose output goes to a file.
	writesFile = lazyPattern(`(^|[^2>])>`, `sed\s(.*\s)?(-[a-zA-Z]*i|--in-place)`)
	// quietCommand matches a simple command that prints no routine lines: a shell's keyword, or a
	// command such as cd or echo that usually goes with a reader.
	quietCommand = lazyPattern(`^\s*((!|do|then|else|elif|if|while|until|\w+=\S*)(\s+|$))*` +
		`(for|case|esac|fi|done|read|set|export|sleep|mkdir|tr|` +
		`cd|echo|printf|ls|wc|pwd|test|\[\[?|:|true|false|exit|$)(\s|$)`)
)

// A purpose says what the commands in a command line do. `git diff; go test -v` does both things.
type purpose struct {
	reads bool // a command prints text that the caller asked to see, as cat and git diff do
	runs  bool // a pipeline ends in a program that may print routine lines
}

// purposeOf returns the purpose of some command lines together.
func purposeOf(lines []string) (p purpose) {
	line := quotedText().ReplaceAllStringFunc(strings.Join(lines, "\n"), func(quoted string) string {
		if parts := quotedText().FindStringSubmatch(quoted); parts[1] != "" {
			return "|" + parts[2][1:len(parts[2])-1] + ";"
		}
		if strings.HasPrefix(strings.TrimSpace(quoted), "#") {
			return "\n"
		}
		return "-" // a placeholder that is not the name of a command
	})
	line = strings.NewReplacer(
		">&", " ", "&>", ">", "${", "$", "{}", "-", // these separate no commands
		"||", ";", "|&", "|", "|\n", "|", "-exec ", "|",
	).Replace(line)
	for pipeline := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(";&(){}`\r\n", r) }) {
		var isReader bool
		stages := strings.Split(pipeline, "|")
		for _, command := range stages {
			isReader = viewerCommand().MatchString(command)
			p.reads = p.reads || isReader && !writesFile().MatchString(command)
		}
		p.runs = p.runs || !isReader && !quietCommand().MatchString(stages[len(stages)-1])
	}
	return p
}
