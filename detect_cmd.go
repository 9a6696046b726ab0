package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf16"
)

// maxCmdLine is the most characters that cmd reads as one line.
const maxCmdLine = 8191

func findCmd(m machine) (string, error) {
	if !m.windows() {
		return "", errors.New("it runs on Windows only")
	}
	// Not COMSPEC, which may name another interpreter.
	return m.firstProgram([]string{m.system32("cmd.exe")}, "it is not in System32")
}

// prepareCmd starts two cmds. The code page must be UTF-8 before the one that
// runs the command starts, so an outer one sets it; and the outer one takes the
// command from a variable only after parsing, so it interprets none of it.
func prepareCmd(l *launch, call invocation) error {
	if dir, _ := filepath.Abs(l.dir); strings.HasPrefix(dir, `\\`) {
		return fmt.Errorf("cmd cannot work in the UNC directory %s; use the shell pwsh, or a cwd on a drive", dir)
	}
	const variable = "SHELLPROXY_COMMAND"
	inner := fmt.Sprintf(`"%s" /d /v:off /s /c "!%s!"`, l.path, variable)
	// chcp would swallow the command's input.
	outer := fmt.Sprintf(`"%s" 65001 >nul <nul & %s`, l.env.system32("chcp.com"), inner)
	l.commandLine = fmt.Sprintf(`"%s" /d /v:on /s /c "%s"`, l.path, outer)

	command := strings.Trim(strings.ReplaceAll(call.command, "\r\n", "\n"), "\r\n")
	lines := strings.Split(command, "\n")
	for _, line := range lines {
		if n := windowsLength(line); n > maxCmdLine {
			return fmt.Errorf("cmd takes at most %d characters in a line, and this command has one of %d; shorten it, or use the shell pwsh", maxCmdLine, n)
		}
	}
	// cmd /c would drop all after the first line, and report success.
	if len(lines) > 1 || windowsLength(outer+command) > maxCmdLine {
		path, err := call.script(".cmd", "@echo off\r\n"+strings.Join(lines, "\r\n")+"\r\n")
		if err != nil {
			return err
		}
		command = `"` + path + `"`
		l.notes = append(l.notes, "cmd ran the command from a batch file, where batch rules hold: write %%i, not %i, in a for loop, and put call before another batch file such as npm.")
	}
	l.env = l.env.with(variable + "=" + command)
	return nil
}

func windowsLength(text string) int {
	return len(utf16.Encode([]rune(text)))
}
