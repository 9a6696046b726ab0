package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// This file has the tests that need Windows or Wine: pipes, the registry, code pages,
// pseudo-consoles and real Windows programs.

// awaitGuard has nothing to wait for: a Job Object guards a command from its start.
func awaitGuard(*testing.T, int, int) {}

// A cancellation may come before, during or after the start of a read.
func TestRunInterruptsAPipe(t *testing.T) {
	reader, writer, err := os.Pipe()
	check(err)
	defer reader.Close()
	defer writer.Close()
	for range 100 {
		ctx, cancel := context.WithCancel(context.Background())
		go cancel()
		interruptibly(ctx, reader, func() { _, err = reader.Read(make([]byte, 1)) })
		holds(t, "the read failed", err != nil, err)
	}
	writer.WriteString("still usable")
	n, ended := readAvailable(reader, make([]byte, 100))
	equal(t, "bytes", n, len("still usable"))
	holds(t, "the pipe is still open", !ended, n)
}

func wineOnly(t *testing.T, why string) {
	if !underWine() {
		t.Skip("only under Wine: " + why)
	}
}

// runForResult runs `shellproxy run` with args, and decodes the result that it prints.
func runForResult(t *testing.T, w workplace, args ...string) (res result) {
	out, _ := w.command(append([]string{"run"}, args...)...).Output()
	if err := json.Unmarshal(out, &res); err != nil {
		t.Fatalf("%v in %q", err, out)
	}
	return res
}

func TestDetectWSLFromTheRegistry(t *testing.T) {
	wineOnly(t, "it would change the user's WSL")
	reg := func(args ...string) { check(exec.Command("reg", append(args, "/f")...).Run()) }
	const key = `HKCU\` + wslRegistryKey
	reg("add", key, "/v", "DefaultDistribution", "/d", "{1}")
	defer reg("delete", key)
	reg("add", key+`\{1}`, "/v", "DistributionName", "/d", "Ubuntu")
	reg("add", key+`\{1}`, "/v", "State", "/t", "REG_DWORD", "/d", "3")
	equal(t, "while installing", defaultDistribution(), distribution{"Ubuntu", false})
	reg("add", key+`\{1}`, "/v", "State", "/t", "REG_DWORD", "/d", "1")
	equal(t, "once installed", defaultDistribution(), distribution{"Ubuntu", true})

	w := newWorkplace(t)
	check(os.WriteFile(w.path("wsl.exe"), must(os.ReadFile(must(os.Executable()))), 0o700))
	check(os.Mkdir(w.path("文 档"), 0o700))
	t.Setenv("PATH", string(w)+";"+os.Getenv("PATH"))
	const command = "echo \"a\\\" $b\" '中文' \\\\\necho two\\"
	res := runForResult(t, w, "--shell", "auto", "--cwd", "文 档", "--env", "A=值", command)
	var report launchReport
	check(json.Unmarshal([]byte(res.Stdout), &report))
	equal(t, "shell", res.Shell, "wsl")
	equal(t, "wrapper", report.Args[5], wslWrapper)
	equal(t, "command", report.Args[len(report.Args)-1], command)
	equal(t, "directory", strings.Join(report.Args[8:10], " "), "windows "+w.path("文 档"))
	contains(t, "\n"+strings.Join(report.Env, "\n"), "\nA=值\n", ":A/u", "WSL_UTF8=1")
}

func TestDetectCodePage936(t *testing.T) {
	wineOnly(t, "the code page is the machine's")
	res := runForResult(t, newWorkplace(t), `child out \xb4\xed\xce\xf3\r\n\xc4\xbf\xc2\xbc\r\n成功\r\n`)
	equal(t, "stdout", res.Stdout, "错误\n目录\n成功\n")
	equal(t, "notes", len(res.Notes), 0)
}

func TestDetectWritesCodePage936(t *testing.T) {
	wineOnly(t, "the code page is the machine's")
	encoded, ok := systemOEMPage().encode("a错误")
	equal(t, "Chinese", fmt.Sprint(encoded, ok), "a\xb4\xed\xce\xf3true")
	_, ok = systemOEMPage().encode("a😀")
	holds(t, "a character that the page lacks is refused", !ok, "a😀")
}

func TestRunReadsAScriptInCodePage936(t *testing.T) {
	wineOnly(t, "the code page is the machine's")
	w := newWorkplace(t)
	run := func(script string) error {
		cmd := w.command("run", "-")
		cmd.Stdin = strings.NewReader(script)
		cmd.Stderr = nil
		return cmd.Run()
	}
	equal(t, "the error", run("child touch \xb4\xed\xce\xf3"), nil)
	w.hasFile(t, "错误", true)
	holds(t, "half a character is refused", run("child touch ran \xb4") != nil && !exists(w.path("ran")), `child touch ran \xb4`)
}

func TestDetectCmdRunsEveryLine(t *testing.T) {
	w := newWorkplace(t)
	res := runForResult(t, w, "echo one\r\necho two\nexit 3")
	equal(t, "stdout", res.Stdout, "one\ntwo\n")
	equal(t, "exit code", *res.ExitCode, 3)
	equal(t, "files left", len(must(os.ReadDir(string(w)))), 0)
}

func TestDetectCmdRefusesUNC(t *testing.T) {
	if err := prepareCmd(&launch{dir: `\\server\share`}, invocation{command: "dir"}); err == nil {
		t.Error("cmd would have run in the Windows folder")
	}
}

func TestRunTypesNoAnswerOnAConsole(t *testing.T) {
	w := newWorkplace(t)
	check(os.WriteFile(w.path("one"), []byte("Ann\n"), 0o600))
	for _, flags := range [][]string{
		{"child ask overwrite touch answered"},
		{"--stdin", "one", "child ask name ask overwrite touch answered"},
	} {
		res := runForResult(t, w, append([]string{"--pty", "--timeout", "8"}, flags...)...)
		equal(t, "timed out, and answered", fmt.Sprint(res.TimedOut, exists(w.path("answered"))), "true false")
		contains(t, notesOf(res), "may have been waiting for input")
	}
}

func TestServeEndsInputOnlyOnAnEmptyRow(t *testing.T) {
	w := newWorkplace(t)
	c := connectInProcess(t, testServer(w))
	id := c.result("run_command", args{
		"command": "child ask name copy - out over", "cwd": w, "pty": true, "until": `name\? $`,
	}).JobID
	res := c.result("write_job", args{"job_id": id, "close_stdin": true, "wait_seconds": 2})
	contains(t, notesOf(res), "End-of-file was not sent")
	res = c.result("write_job", args{"job_id": id, "input": "Ann\n", "close_stdin": true, "until": "over"})
	contains(t, res.Stdout, `got "Ann"`, "over")
}

func TestRunWritesAResultFileThatIsOpen(t *testing.T) {
	w := newWorkplace(t)
	check(os.WriteFile(w.path("result"), []byte(strings.Repeat("old ", 1000)), 0o600))
	reader := must(os.Open(w.path("result")))
	defer reader.Close()
	printed := must(w.command("run", "--file", "result", "echo new").Output())
	equal(t, "the file", string(printed), readFile(t, w.path("result")))
	equal(t, "files", len(must(os.ReadDir(string(w)))), 1)
}

func TestRunEndsQuietlyWhenItsReaderHasGone(t *testing.T) {
	cmd := newWorkplace(t).command("run", "--stream", "child count 100000")
	errorText := new(strings.Builder)
	out := must(cmd.StdoutPipe())
	cmd.Stderr = errorText
	start(t, cmd)
	out.Close()
	cmd.Wait()
	equal(t, "status and stderr", fmt.Sprint(cmd.ProcessState.ExitCode(), errorText), "141 ")
}

// The tests below run real Windows programs: PowerShell 7, MSYS bash (the bash of Git Bash), Python
// and Node. `make test-windows-programs` installs them.
//
// Under Wine, MSYS crashes when it forks and then starts a Windows program, with or without
// shellproxy. So bash starts programs only with exec here.

func needPrograms(t *testing.T) {
	if os.Getenv("SHELLPROXY_TEST_PROGRAMS") == "" {
		t.Skip("make test-windows-programs runs this")
	}
	t.Setenv("PROGRAMFILES", os.Getenv("SHELLPROXY_TEST_PROGRAMS")) // that folder has Git\bin\bash.exe
}

func TestProgramsShells(t *testing.T) {
	needPrograms(t)
	long := strings.Repeat("x", 40_000)
	for _, c := range []struct {
		shell, name, command, stdout string
		code                         int
	}{
		{"pwsh", "its own exit code", "exit 3", "", 3},
		{"pwsh", "a program's exit code", "child exit 7", "", 7},
		{"pwsh", "a failed cmdlet", "Write-Error bad", "", 1},
		{"pwsh", "quoting", `$a = 'b"c'; "$a & %PATH% \\ 'd'"`, `b"c & %PATH% \\ 'd'` + "\n", 0},
		{"pwsh", "Chinese", "'目录 中文'; python -c \"print('成功')\"", "目录 中文\n成功\n", 0},
		{"pwsh", "a long command", "'" + long + "'.Length", "40000\n", 0},
		{"pwsh", "a table before an exit", "[pscustomobject]@{a='x'; b='last'}; exit 3", "\na b\n- -\nx last\n\n", 3},
		{"bash", "its own exit code", "exit 3", "", 3},
		{"bash", "a program's exit code", "exec child exit 7", "", 7},
		{"bash", "quoting", `a='b"c'; printf '%s\n' "$a" '%PATH% \\ *'`, "b\"c\n%PATH% \\\\ *\n", 0},
		{"bash", "Chinese", "a=目录中文; echo $a", "目录中文\n", 0},
		{"bash", "a long command", "a=" + long + "; echo ${#a}", "40000\n", 0},
	} {
		t.Run(c.shell+"/"+c.name, func(t *testing.T) {
			res := connect(t, newWorkplace(t)).result("run_command", args{"command": c.command, "shell": c.shell})
			equal(t, "stdout, beside "+res.Stderr, res.Stdout, c.stdout)
			equal(t, "exit code", *res.ExitCode, c.code)
		})
	}
}

func TestProgramsTimeoutEndsTheTree(t *testing.T) {
	needPrograms(t)
	for shell, command := range map[string]string{
		"pwsh": "child spawn - live orphan; child live plain",
		"bash": `exec cmd //c 'child spawn - live orphan & child live plain'`,
	} {
		t.Run(shell, func(t *testing.T) {
			w := newWorkplace(t)
			c := connect(t, w)
			call := c.begin("run_command", args{"command": command, "shell": shell, "timeout_seconds": 20})
			w.awaitAlive(t, "orphan", "plain")
			last := c.resultOf(call)
			holds(t, "timed out", last.TimedOut, last)
			w.awaitGone(t, "orphan", "plain")
		})
	}
}

func TestProgramsREPL(t *testing.T) {
	needPrograms(t)
	for command, prompt := range map[string]string{"python -q": `^>>> $`, "node": `^> $`} {
		t.Run(command, func(t *testing.T) {
			c := connect(t, newWorkplace(t))
			res := c.result("run_command", args{"command": command, "pty": true, "until": prompt, "wait_seconds": 40})
			equal(t, "notes, beside "+res.Stdout, notesOf(res), "")
			for input, want := range map[string]string{"6*7\n": "42\n", "'世'+'界'\n": "'世界'\n"} {
				answer := c.result("write_job", args{
					"job_id": res.JobID, "input": input, "until": want + "(?s:.*)" + prompt, "wait_seconds": 20,
				})
				contains(t, answer.Stdout, want)
				equal(t, "notes, beside "+answer.Stdout, notesOf(answer), "")
			}
			last := c.result("stop_job", args{"job_id": res.JobID})
			holds(t, "ended after a stop", !last.Running, last)
		})
	}
}

func TestProgramsBriefSession(t *testing.T) {
	needPrograms(t)
	w := newWorkplace(t)
	const script = "for n in range(900): print(f'--- PASS: Test{n}')\nraise KeyError('价格')\n"
	check(os.WriteFile(w.path("fails.py"), []byte(script), 0o600))
	c := connectTo(t, w.command("serve", "--brief", "--wait", "0", "--shell", "pwsh"))
	text := func(tool string, a args) string { return c.reply(c.begin(tool, a)).text() }
	reply := text("run_command", args{"command": "python fails.py"})
	contains(t, reply, "bytes omitted", `fails.py", line 2`, "KeyError: '价格'\n", "--- exit_code: 1 |")
	saved := regexp.MustCompile(`is in (.*)\n`).FindStringSubmatch(reply)[1]
	contains(t, text("run_command", args{"command": "Get-Content '" + saved + "'"}), "--- PASS: Test450\n")

	const exitLater = `node -e "setTimeout(() => process.exit(4), 3000)"`
	contains(t, text("run_command", args{"command": exitLater, "background": true}), "--- running |")
	contains(t, text("read_job", args{"job_id": "any", "wait_seconds": 50}), "--- exit_code: 4 | job_id: ")
}
