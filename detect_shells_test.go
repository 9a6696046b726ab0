package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// These tests cover the command lines of cmd and PowerShell.

func TestDetectCmdLaunch(t *testing.T) {
	const command = `echo "a&b" %x% !y! ^| 中文`
	l, script, _ := launchOnWindows(t, "cmd", invocation{command: command + "\r\n"})
	equal(t, "variable", l.env.get("SHELLPROXY_COMMAND")+script, command)
	contains(t, l.commandLine, "/d /v:on /s /c", "65001", `/d /v:off /s /c "!SHELLPROXY_COMMAND!"`)

	l, script, _ = launchOnWindows(t, "cmd", invocation{command: "one\ntwo"})
	equal(t, "script", script, "@echo off\r\none\r\ntwo\r\n")
	contains(t, strings.Join(l.notes, ""), "%%i")

	if _, _, err := launchOnWindows(t, "cmd", invocation{command: strings.Repeat("中", maxCmdLine)}); err != nil {
		t.Error(err)
	}
	if _, _, err := launchOnWindows(t, "cmd", invocation{command: strings.Repeat("x", maxCmdLine+1)}); err == nil {
		t.Error("an over-long line was accepted")
	}
}

func TestDetectCmdKeepsTheCodePageForALegacyBatchFile(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"build.bat": "echo \xb4\xed", "my job.cmd": "rem \xb4\xed", "new.bat": "echo 错", "data": "\xb4\xed",
	} {
		check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	gbk := oemPage{936, func(text string) (string, bool) {
		return strings.ReplaceAll(text, "错", "\xb4\xed"), !strings.Contains(text, "😀")
	}}
	for command, page := range map[string]string{
		"build.bat": "936", "build": "936", "cd . &&call build.bat>log": "936", `@"my job" 1`: "936",
		`"` + filepath.Join(dir, "build") + `"`: "936",
		"new.bat":                               "65001", "type data": "65001", "rebuild": "65001", "dir": "65001",
	} {
		l, _, _ := launchOnWindows(t, "cmd", invocation{command: command, dir: dir, oem: gbk})
		contains(t, l.commandLine, `chcp.com" `+page+" ")
	}
	_, script, _ := launchOnWindows(t, "cmd", invocation{command: "echo 错\ncall build", dir: dir, oem: gbk})
	equal(t, "our own batch file", script, "@echo off\r\necho \xb4\xed\r\ncall build\r\n")
	_, _, err := launchOnWindows(t, "cmd", invocation{command: "del 😀\ncall build", dir: dir, oem: gbk})
	contains(t, fmt.Sprint(err), "code page 936")
}
