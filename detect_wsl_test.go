package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// These tests cover the Windows side of WSL.

func TestDetectWSLLaunch(t *testing.T) {
	l, _, _ := launchOnWindows(t, "wsl", invocation{command: "echo $A", dir: "/srv", env: []string{"A=1", "HOME=/h"}})
	equal(t, "start", strings.Join(l.args[1:6], " "), "--exec bash --norc --noprofile -c")
	equal(t, "end", strings.Join(l.args[8:], " "), "MARK linux /srv false false echo $A")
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
