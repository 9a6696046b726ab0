package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// These tests run real Windows programs: PowerShell 7, the MSYS bash that Git
// Bash is, Python and Node. `make test-windows-programs` installs them.
//
// Under Wine, MSYS crashes when it forks and then starts a Windows program, with
// or without shellproxy. So bash starts programs only with exec here.

func needPrograms(t *testing.T) {
	if os.Getenv("SHELLPROXY_TEST_PROGRAMS") == "" {
		t.Skip("make test-windows-programs runs this")
	}
	t.Setenv("PROGRAMFILES", os.Getenv("SHELLPROXY_TEST_PROGRAMS")) // which has Git\bin\bash.exe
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
			equal(t, "timed out", c.resultOf(call).TimedOut, true)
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
				answer := c.result("write_job", args{"job_id": res.JobID, "input": input, "until": want + "(?s:.*)" + prompt, "wait_seconds": 20})
				contains(t, answer.Stdout, want)
				equal(t, "notes, beside "+answer.Stdout, notesOf(answer), "")
			}
			equal(t, "running after a stop", c.result("stop_job", args{"job_id": res.JobID}).Running, false)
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
	said := text("run_command", args{"command": "python fails.py"})
	contains(t, said, "bytes omitted", `fails.py", line 2`, "KeyError: '价格'\n", "--- exit_code: 1 |")
	saved := regexp.MustCompile(`is in (.*)\n`).FindStringSubmatch(said)[1]
	contains(t, text("run_command", args{"command": "Get-Content '" + saved + "'"}), "--- PASS: Test450\n")

	contains(t, text("run_command", args{"command": `node -e "setTimeout(() => process.exit(4), 3000)"`, "background": true}), "--- running |")
	contains(t, text("read_job", args{"job_id": "any", "wait_seconds": 50}), "--- exit_code: 4 | job_id: ")
}
