package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

// These tests cover what is decided before a command starts: the settings, the
// shell and its environment.

// loadFile loads the settings from a temporary file that contains text. vars are the only other
// environment variables.
func loadFile(t *testing.T, text string, vars ...string) (config, error) {
	path := filepath.Join(t.TempDir(), "settings.json")
	check(os.WriteFile(path, []byte(text), 0o600))
	return loadConfig(environment{runtime.GOOS, append(vars, configVariable+"="+path)})
}

// sameSettings checks that the settings are equal. It compares them as JSON, which distinguishes a
// nil list from an empty list.
func sameSettings(t *testing.T, got, want settings) {
	t.Helper()
	equal(t, "settings", string(encodeJSON(got, "")), string(encodeJSON(want, "")))
}

// sampleSettings is a settings file that every later release must read in the same way.
const sampleSettings = `{
	"shell": "pwsh", "timeout_seconds": 0.5, "strip_ansi": false, "output_mode": "file",
	"output_file": "结果.json", "truncate_bytes": 4096, "wait_seconds": 0
}`

func TestConfigFile(t *testing.T) {
	sh := defaultSettings()
	sh.Shell = "sh"
	sample := settings{
		Shell: "pwsh", Timeout: 0.5, OutputMode: modeFile, OutputFile: "结果.json",
		TruncateBytes: 4096, MaskSecrets: true,
	}
	writable := func(folders ...string) settings {
		s := defaultSettings()
		s.Writable = append([]string{}, folders...)
		return s
	}
	for text, want := range map[string]settings{
		sampleSettings:                        sample,
		`{"writable": ["~/a:b", "."]}`:        writable("~/a:b", "."),
		`{"Writeable": ["."]}`:                writable("."),
		`{"SHELL": "sh"}`:                     sh,
		`{"Shell": "cmd", "shell": "sh"}`:     sh,
		`{"writable": []}`:                    writable(),
		"":                                    defaultSettings(),
		"\ufeff \r\n":                         defaultSettings(),
		`{"shell": null}`:                     defaultSettings(),
		"\ufeff{\r\n\"shell\": \" SH \"\r\n}": sh,
		`{"shell": "sh", "timeout_seconds": "1m", "strip_ansi": "TRUE"}`: sh,
	} {
		got, err := loadFile(t, text)
		equal(t, text, err, nil)
		sameSettings(t, got.settings, want)
	}
}

func TestConfigErrorsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\n\"shell\": sh}":         "line 3",
		"{\"shell\": \"sh\"}\n}":      "line 2",
		"// comment\n{}":              "line 1",
		"[]":                          "JSON object",
		"null":                        "JSON object",
		"\xff\xfe{\x00}\x00":          "not UTF-8",
		`{"shell": ["sh"]}`:           "shell: it must be a single value",
		`{"output_file": 5}`:          "output_file: it must be a string",
		`{"writable": "."}`:           "writable: it must be a list",
		`{"writable": [".", null]}`:   "writable: it must be a list",
		`{"truncate_bytes": -1}`:      "truncate_bytes",
		`{"wait_seconds": "forever"}`: "wait_seconds",
	} {
		if _, err := loadFile(t, text); err == nil {
			t.Errorf("%q was accepted", text)
		} else {
			contains(t, err.Error(), "settings.json", want)
		}
	}
}

func TestConfigVariablesOverrideTheFile(t *testing.T) {
	got, err := loadFile(t, sampleSettings, "SHELLPROXY_SHELL=cmd", "SHELLPROXY_TIMEOUT=2m", "SHELLPROXY_STRIP_ANSI=1",
		"SHELLPROXY_OUTPUT_MODE=Stream", "SHELLPROXY_OUTPUT_FILE=~/r", "SHELLPROXY_TRUNCATE_BYTES=",
		"SHELLPROXY_WAIT=9",
		"SHELLPROXY_WRITABLE="+strings.Join([]string{"a", "", "b"}, string(filepath.ListSeparator)),
		"HOME=/h", "USERPROFILE=/h")
	equal(t, "error", err, nil)
	sameSettings(t, got.settings, settings{
		Shell: "cmd", Timeout: 120, StripANSI: true, OutputMode: modeStream, OutputFile: "/h/r",
		TruncateBytes: 4096, Wait: 9, Writable: []string{"a", "b"}, MaskSecrets: true,
	})
}

func TestConfigBlankVariableIsUnset(t *testing.T) {
	want := must(loadFile(t, sampleSettings))
	equal(t, "the file", must(loadConfig(environment{vars: []string{configVariable + "= "}})).file, "")
	for _, s := range new(settings).table() {
		t.Run(s.variable, func(t *testing.T) {
			for _, blanks := range []string{"  ", "\t"} {
				got, err := loadFile(t, sampleSettings, s.variable+"="+blanks)
				equal(t, "error", err, nil)
				sameSettings(t, got.settings, want.settings)
			}
		})
	}
}

func TestConfigSecondsNeitherOverflowNorVanish(t *testing.T) {
	equal(t, "huge", seconds(1e300).duration() > 24*time.Hour, true)
	equal(t, "tiny", seconds(1e-30).duration(), time.Nanosecond)
}

// FuzzConfig checks that any accepted settings are valid, and are unchanged after they are printed
// as JSON and read back.
func FuzzConfig(f *testing.F) {
	f.Add([]byte(sampleSettings))
	f.Add([]byte("\ufeff{\"timeout_seconds\": \"1h\", \"x\": [{}], \"truncate_bytes\": 1e30}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first := config{settings: defaultSettings(), sources: map[string]string{}}
		second := config{sources: map[string]string{}}
		if first.readJSON(data) != nil {
			return
		}
		equal(t, "error", second.readJSON(encodeJSON(first.settings, "")), nil)
		sameSettings(t, second.settings, first.settings)
		negative := first.Timeout.duration() < 0 || first.Wait.duration() < 0 || first.TruncateBytes < 0
		equal(t, "negative", negative, false)
	})
}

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
	env := environment{"windows", []string{"SystemRoot=" + root, "Path=" + path}}
	return machine{env, func() (distribution, error) { return d, nil }}, root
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

func TestDetectScriptsInPlaceOfArguments(t *testing.T) {
	long := strings.Repeat("x", maxVariable+1)
	for name, command := range map[string]string{"bash": `echo \\`, "pwsh": long, "wsl": long} {
		l, script, _ := launchOnWindows(t, name, invocation{command: command})
		equal(t, name, script, command)
		equal(t, name+" has it in an argument", strings.Contains(strings.Join(l.args, " "), command), false)
	}
}

func TestDetectWSLLaunch(t *testing.T) {
	l, _, _ := launchOnWindows(t, "wsl", invocation{command: "echo $A", dir: "/srv", env: []string{"A=1", "HOME=/h"}})
	equal(t, "start", strings.Join(l.args[1:6], " "), "--exec bash --norc --noprofile -c")
	equal(t, "end", strings.Join(l.args[8:], " "), "MARK linux /srv none apart echo $A")
	equal(t, "Windows directory", l.dir, "")
	contains(t, ":"+l.env.get("WSLENV")+":", ":OLD/p:", ":A/u:", ":SHELLPROXY_ENTRY_HOME/u:", ":GIT_PAGER/u:",
		":GIT_CONFIG_PARAMETERS/u:")

	l, _, _ = launchOnWindows(t, "wsl", invocation{command: "ls"})
	equal(t, "our own directory", strings.Join(l.args[9:11], " "), "windows "+must(os.Getwd()))
	_, _, err := launchOnWindows(t, "wsl", invocation{command: "ls", terminal: true})
	contains(t, fmt.Sprint(err), "pty does not work with the shell wsl")
}

func TestDetectRemovesWSLReportsFromStderr(t *testing.T) {
	const warning = "wsl: Failed to translate 'Z:\\bin'\r\n"
	const stderr = "own\n" + warning + "␞MARKSa␞MAb␞MARKC" + warning + "␞MARKE␞M"
	for _, pieces := range [][]string{{stderr}, bytewise(stderr)} {
		reports := wslReports{prefix: []byte("␞MARK")}
		got := ""
		for _, piece := range pieces {
			got += string(reports.filter([]byte(piece)))
		}
		outcome := fmt.Sprint(got, string(reports.partial), " ", reports.started, reports.hasLeftoverChild,
			reports.hasEnded, reports.hasPathWarning)
		equal(t, "stderr and reports", outcome, "own\na␞MAb"+warning+"␞M true true true true")
	}
}

func TestDetectConvertsPathsForTheShell(t *testing.T) {
	for name, want := range map[string]string{
		"cmd":  `C:\T\a.txt`,
		"pwsh": `C:\T\a.txt`,
		"bash": "/c/T/a.txt",
		"wsl":  "/mnt/c/T/a.txt",
	} {
		equal(t, name, shell{shellKind: shellKind{name: name}}.pathInShell(`C:\T\a.txt`), want)
	}
}

func TestDetectEveryChoiceIsAShell(t *testing.T) {
	names := []string{autoShell}
	for _, kind := range shellTable {
		names = append(names, kind.name)
	}
	equal(t, "choices", strings.Join(shellChoices, " "), strings.Join(names, " "))
}
