package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// These tests cover the environment in which a command runs.

func TestDetectEnvironment(t *testing.T) {
	const unset = "(unset)"
	for _, c := range []struct {
		goos, inherited, callerEnv, name, want string
	}{
		{"linux", "BASH_FUNC_ls%%=x", "", "BASH_FUNC_ls%%", unset},
		{"linux", "GPG_TTY=/dev/pts/1", "", "GPG_TTY", unset},
		{"linux", "ELECTRON_RUN_AS_NODE=1", "", "ELECTRON_RUN_AS_NODE", unset},
		{"linux", "A=1", "A", "A", unset},
		{"linux", "", "PAGER", "PAGER", unset},
		{"windows", "Path=a", "PATH", "Path", unset},
		{"linux", "GIT_EDITOR=vi", "", "GIT_EDITOR", unset},
		{"linux", "GIT_EDITOR=vi", "GIT_EDITOR=ed", "GIT_EDITOR", "ed"},
		{"linux", "", "GIT_CONFIG_PARAMETERS", "GIT_CONFIG_PARAMETERS", unset},
		{"linux", "LANG=zh_CN.GBK LANGUAGE=zh", "", "LANGUAGE", "en"},
		{"linux", "LANG=zh_CN.GBK", "LANGUAGE=zh", "LANGUAGE", "zh"},
		{"linux", "LANG=zh_CN.GBK LC_ALL=de_DE.utf8@euro", "", "LANGUAGE", unset},
		{"darwin", "", "", "LC_CTYPE", "en_US.UTF-8"},
		{"linux", "LANG=C", "", "LC_CTYPE", unset},
		{"linux", "", "LANG=C", "LC_CTYPE", unset},
		{"linux", "", "", "PYTHONIOENCODING", unset},
		{"windows", "", "", "PYTHONIOENCODING", "utf-8"},
		{"windows", "PythonIOEncoding=gbk", "", "PYTHONIOENCODING", "gbk"},
		{"windows", "Path=a", "PATH=b", "path", "b"},
		{"windows", "", "", "PATHEXT", ".COM;.EXE;.BAT;.CMD"},
		{"windows", "PathExt=.CPL;.exe", "", "PATHEXT", ".CPL;.exe;.COM;.BAT;.CMD"},
		{"windows", "", "", "WSL_UTF8", "1"},
		{"windows", `SystemRoot=D:\W`, "", "ProgramData", `D:\ProgramData`},
		{"windows", `PROGRAMDATA=E:\Data`, "", "ProgramData", `E:\Data`},
		{"windows", "", "", "ProgramFiles(x86)", `C:\Program Files (x86)`},
		{"windows", `ProgramFiles=E:\P`, "", "ProgramW6432", `E:\P`},
		{"windows", `SystemRoot=D:\W`, "", "WINDIR", `D:\W`},
	} {
		env := newEnvironment(c.goos, strings.Fields(c.inherited)).forCommand(invocation{env: strings.Fields(c.callerEnv)})
		got := env.get(c.name)
		if !slices.ContainsFunc(env.list(), func(entry string) bool { return env.nameOf(entry) == env.nameOf(c.name) }) {
			got = unset
		}
		equal(t, c.goos+" "+c.inherited+" "+c.callerEnv+" "+c.name, got, c.want)
	}
}

func TestDetectOrdersGitSettings(t *testing.T) {
	env := newEnvironment("linux", []string{gitParameters + "='a.b=inherited'"})
	got := env.forCommand(invocation{env: []string{gitParameters + "='a.b=given'"}}).get(gitParameters)
	isOrdered := strings.HasPrefix(got, "'a.b=inherited' 'core.editor=") && strings.HasSuffix(got, "false' 'a.b=given'")
	holds(t, "ours after the inherited and before the caller's", isOrdered, got)
}

func TestDetectSetsOnlyALocaleThatExists(t *testing.T) {
	for folder, want := range map[string]bool{"C.utf8": true, "C.UTF-8": true, "en_US.utf8": false} {
		locales := t.TempDir()
		check(os.Mkdir(filepath.Join(locales, folder), 0o700))
		equal(t, "with "+folder, hasUTF8Locale(locales), want)
	}
	holds(t, "with no folder", hasUTF8Locale(filepath.Join(t.TempDir(), "missing")), "a missing folder")
}

func TestDetectUsualPath(t *testing.T) {
	unixOnly(t)
	home := t.TempDir()
	for _, dir := range []string{"go/bin", ".pyenv/shims", ".pyenv/bin/pyenv"} {
		check(os.MkdirAll(filepath.Join(home, dir), 0o700))
	}
	pathFrom := func(path string) string {
		path = newEnvironment("linux", []string{"HOME=" + home, "PATH=" + path}).withUsualPath().withUsualPath().get("PATH")
		return strings.ReplaceAll(path, home, "~")
	}
	chosen := pathFrom("/first:/usr/bin")
	holds(t, "the chosen order", strings.HasPrefix(chosen, "/first:/usr/bin:~/go/bin:"), chosen)
	lacks(t, chosen, "shims", ".cargo")

	bare := pathFrom("/usr/bin:/bin")
	holds(t, "the user's tools first", strings.HasPrefix(bare, "~/.pyenv/shims:~/go/bin:"), bare)
	holds(t, "the system's last", strings.HasSuffix(bare, ":/usr/bin:/bin"), bare)

	if !exists("/usr/bin/pyenv") && !exists("/usr/local/bin/pyenv") && !exists("/opt/homebrew/bin/pyenv") {
		check(os.RemoveAll(home + "/.pyenv/bin"))
		lacks(t, pathFrom("/usr/bin:/bin"), "shims")
	}
}
