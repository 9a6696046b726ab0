//go:build unix

package main

import (
	"os/exec"
	"syscall"
	"testing"
)

// A process that SIGSTOP has suspended acts on SIGTERM only once it gets SIGCONT.
func TestRunStopLetsASuspendedShellRunItsTrap(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	shell := exec.Command("sh", "-c", `trap ': >trapped; exit' TERM; kill -STOP $$; exit 1`)
	shell.Dir = string(w)
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	start(t, shell)
	pid := shell.Process.Pid
	eventually(t, "the shell to suspend itself", func() bool {
		var status syscall.WaitStatus
		changed := must(syscall.Wait4(pid, &status, syscall.WUNTRACED|syscall.WNOHANG, nil))
		return changed == pid
	})

	// stop lists the processes once before its first signals, and again before any
	// SIGKILL. Holding back the later lists gives the trap all the time that it needs,
	// even if a busy machine takes longer than stopGrace.
	lists := 0
	lister := processLister{read: func() ([]processInfo, error) {
		lists++
		if lists > 1 {
			w.await(t, "trapped")
		}
		return listProcesses()
	}}
	_, unlisted := tree{shell: pid}.stop(&lister)
	equal(t, "the error", unlisted, nil)
	equal(t, "the trap ran", exists(w.path("trapped")), true)
}
