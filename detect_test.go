package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDetectEnvironment(t *testing.T) {
	const unset = "(unset)"
	for _, c := range []struct {
		goos, have, callers, name, want string
	}{
		{"linux", "BASH_FUNC_ls%%=x", "", "BASH_FUNC_ls%%", unset},
		{"linux", "GIT_EDITOR=vi", "", "GIT_EDITOR", unset},
		{"linux", "GIT_EDITOR=vi", "GIT_EDITOR=ed", "GIT_EDITOR", "ed"},
		{"linux", "GIT_CONFIG_COUNT=2", "", "GIT_CONFIG_KEY_2", "core.editor"},
		{"linux", "GIT_CONFIG_COUNT=2", "", "GIT_CONFIG_COUNT", "4"},
		{"linux", "", "", "LC_CTYPE", "C.UTF-8"},
		{"darwin", "", "", "LC_CTYPE", "en_US.UTF-8"},
		{"linux", "LANG=C", "", "LC_CTYPE", unset},
		{"linux", "", "LANG=C", "LC_CTYPE", unset},
		{"linux", "", "", "PYTHONIOENCODING", unset},
		{"windows", "", "", "PYTHONIOENCODING", "utf-8"},
		{"windows", "PythonIOEncoding=gbk", "", "PYTHONIOENCODING", "gbk"},
		{"windows", "Path=a", "PATH=b", "path", "b"},
		{"windows", "", "", "PATHEXT", ".COM;.EXE;.BAT;.CMD"},
		{"windows", `SystemRoot=D:\W`, "", "WINDIR", `D:\W`},
	} {
		env := environment{c.goos, strings.Fields(c.have)}.forCommand(false, strings.Fields(c.callers))
		got, ok := environment{c.goos, env.list()}.lookup(c.name)
		if !ok {
			got = unset
		}
		equal(t, c.goos+" "+c.have+" "+c.callers+" "+c.name, got, c.want)
	}
}

func TestDetectUsualPath(t *testing.T) {
	unixOnly(t)
	home := t.TempDir()
	check(os.MkdirAll(home+"/go/bin", 0o700))
	path := environment{"linux", []string{"HOME=" + home, "PATH=/first"}}.withUsualPath().withUsualPath().get("PATH")
	equal(t, path+" starts as it did", strings.HasPrefix(path, "/first:"), true)
	equal(t, path+" has the folder that exists, once", strings.Count(path, home), 1)
}

// fakeWindows returns a machine whose disk has just these programs.
func fakeWindows(t *testing.T, d distribution, programs ...string) (m machine, root string) {
	root = t.TempDir()
	for _, program := range programs {
		path := filepath.Join(root, program)
		check(os.MkdirAll(filepath.Dir(path), 0o700))
		check(os.WriteFile(path, nil, 0o600))
	}
	path := filepath.Join(root, "System32") + string(filepath.ListSeparator) + filepath.Join(root, "Git", "cmd")
	return machine{environment{"windows", []string{"SystemRoot=" + root, "Path=" + path}}, func() (distribution, error) { return d, nil }}, root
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
	m, _ := fakeWindows(t, distribution{}, "System32/cmd.exe", "System32/bash.exe", "System32/WindowsPowerShell/v1.0/powershell.exe")
	_, err := m.choose("bash")
	contains(t, errors.Join(err, errors.New("")).Error(), "Git for Windows", "present: cmd, pwsh")
	equal(t, "name", must(m.choose("pwsh")).reportedName(), "powershell")

	m, root := fakeWindows(t, distribution{}, "System32/bash.exe", "Git/cmd/git.exe", "Git/bin/bash.exe")
	equal(t, "path", must(m.choose("bash")).path, filepath.Join(root, "Git", "bin", "bash.exe"))
}

// prepared returns how a shell would start on Windows, and the text of its script.
func prepared(t *testing.T, name string, call invocation) (l launch, script string, err error) {
	m, _ := fakeWindows(t, distribution{"Ubuntu", true}, "System32/cmd.exe", "System32/wsl.exe", "System32/pwsh.exe", "Git/cmd/git.exe", "Git/bin/bash.exe")
	call.marker, call.script = "MARK", func(suffix, text string) (string, error) {
		script = text
		return "script" + suffix, nil
	}
	l, err = must(m.choose(name)).launch(m.with("WSLENV=OLD/p"), call)
	return l, script, err
}

func TestDetectCmdLaunch(t *testing.T) {
	const command = `echo "a&b" %x% !y! ^| 中文`
	l, script, _ := prepared(t, "cmd", invocation{command: command + "\r\n"})
	equal(t, "variable", l.env.get("SHELLPROXY_COMMAND")+script, command)
	contains(t, l.commandLine, "/d /v:on /s /c", "65001", `/d /v:off /s /c "!SHELLPROXY_COMMAND!"`)

	l, script, _ = prepared(t, "cmd", invocation{command: "one\ntwo"})
	equal(t, "script", script, "@echo off\r\none\r\ntwo\r\n")
	contains(t, strings.Join(l.notes, ""), "%%i")

	if _, _, err := prepared(t, "cmd", invocation{command: strings.Repeat("中", maxCmdLine)}); err != nil {
		t.Error(err)
	}
	if _, _, err := prepared(t, "cmd", invocation{command: strings.Repeat("x", maxCmdLine+1)}); err == nil {
		t.Error("an over-long line was accepted")
	}
}

func TestDetectScriptsInPlaceOfArguments(t *testing.T) {
	long := strings.Repeat("x", maxVariable+1)
	for name, command := range map[string]string{"bash": `echo \\`, "pwsh": long, "wsl": long} {
		l, script, _ := prepared(t, name, invocation{command: command})
		equal(t, name, script, command)
		equal(t, name+" has it in an argument", strings.Contains(strings.Join(l.args, " "), command), false)
	}
}

func TestDetectWSLLaunch(t *testing.T) {
	l, _, _ := prepared(t, "wsl", invocation{command: "echo $A", dir: "/srv", env: []string{"A=1"}})
	equal(t, "start", strings.Join(l.args[1:6], " "), "--exec bash --norc --noprofile -c")
	equal(t, "end", strings.Join(l.args[8:], " "), "MARK /srv none echo $A")
	equal(t, "Windows directory", l.dir, "")
	contains(t, ":"+l.env.get("WSLENV")+":", ":OLD/p:", ":A/u:", ":GIT_PAGER/u:", ":GIT_CONFIG_KEY_0/u:")
}

func TestDetectSpellsPathsForTheShell(t *testing.T) {
	for name, want := range map[string]string{"cmd": `C:\T\a.txt`, "pwsh": `C:\T\a.txt`, "bash": "/c/T/a.txt", "wsl": "/mnt/c/T/a.txt"} {
		equal(t, name, shell{shellKind: shellKind{name: name}}.spell(`C:\T\a.txt`), want)
	}
}
