package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// These tests cover the choice of a shell.

// fakeWindows returns a Windows machine that has only the given programs, and the temporary folder
// that contains them.
func fakeWindows(t *testing.T, d distribution, programs ...string) (m machine, root string) {
	root = t.TempDir()
	for _, program := range programs {
		path := filepath.Join(root, program)
		check(os.MkdirAll(filepath.Dir(path), 0o700))
		check(os.WriteFile(path, nil, 0o600))
	}
	path := filepath.Join(root, "System32") + string(filepath.ListSeparator) + filepath.Join(root, "Git", "cmd")
	env := newEnvironment("windows", []string{"SystemRoot=" + root, "Path=" + path})
	return machine{env, func() distribution { return d }}, root
}

func TestDetectAutoOnWindows(t *testing.T) {
	for d, want := range map[distribution][2]string{
		{"Ubuntu", true}:              {"wsl", "first choice"},
		{}:                            {"cmd", "no default distribution"},
		{"Ubuntu", false}:             {"cmd", "not fully installed"},
		{"docker-desktop-data", true}: {"cmd", "has no bash"},
	} {
		m, _ := fakeWindows(t, d, "System32/cmd.exe", "System32/wsl.exe")
		s := must(m.choose(autoShell))
		equal(t, d.name, s.name, want[0])
		contains(t, s.reason, want[1])
	}
}

func TestDetectGitBashAndPowerShell(t *testing.T) {
	m, _ := fakeWindows(t, distribution{},
		"System32/cmd.exe", "System32/bash.exe", "System32/WindowsPowerShell/v1.0/powershell.exe")
	_, err := m.choose("bash")
	contains(t, errors.Join(err, errors.New("")).Error(), "Git for Windows", "present: cmd, pwsh")
	equal(t, "name", must(m.choose("pwsh")).reportedName(), "powershell")
	l := must(must(m.choose("pwsh")).launch(m.environment, invocation{command: "npm"}))
	contains(t, strings.Join(l.args, " "), "-NonInteractive -ExecutionPolicy RemoteSigned -Command")

	m, root := fakeWindows(t, distribution{}, "System32/bash.exe", "Git/cmd/git.exe", "Git/bin/bash.exe")
	equal(t, "path", must(m.choose("bash")).path, filepath.Join(root, "Git", "bin", "bash.exe"))
}

// launchOnWindows returns how the named shell would start on Windows, and the text of any script
// file that it wrote. It starts nothing.
func launchOnWindows(t *testing.T, name string, call invocation) (l launch, script string, err error) {
	m, _ := fakeWindows(t, distribution{"Ubuntu", true},
		"System32/cmd.exe", "System32/wsl.exe", "System32/pwsh.exe", "Git/cmd/git.exe", "Git/bin/bash.exe")
	call.tag = "MARK"
	call.writeScript = func(suffix, text string) (string, error) {
		script = text
		return "script" + suffix, nil
	}
	l, err = must(m.choose(name)).launch(m.with("WSLENV=OLD/p"), call)
	return l, script, err
}

func TestDetectScriptsInPlaceOfArguments(t *testing.T) {
	long := strings.Repeat("x", maxVariable+1)
	for name, command := range map[string]string{"bash": `echo \\`, "pwsh": long, "wsl": long} {
		l, script, _ := launchOnWindows(t, name, invocation{command: command})
		equal(t, name, script, command)
		lacks(t, strings.Join(l.args, " "), command)
	}
}

func TestDetectConvertsPathsForTheShell(t *testing.T) {
	for name, want := range map[string]string{
		"cmd":  `C:\T\a.txt`,
		"pwsh": `C:\T\a.txt`,
		"bash": "/c/T/a.txt",
		"wsl":  "/mnt/c/T/a.txt",
		"":     `C:\T\a.txt`, // strip --brief has no shell
	} {
		equal(t, name, shell{name: name}.pathInShell(`C:\T\a.txt`), want)
	}
}

func TestDetectEveryChoiceIsAShell(t *testing.T) {
	names := slices.AppendSeq([]string{autoShell}, maps.Keys(shellTable))
	slices.Sort(names)
	equal(t, "choices", fmt.Sprint(slices.Sorted(slices.Values(shellChoices))), fmt.Sprint(names))
}
