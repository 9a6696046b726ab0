package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// These tests cover the table of jobs.

func TestServeKeepsTheLastFinishedJobs(t *testing.T) {
	var table jobTable
	for i := range maxFinished + 4 {
		j := pipeJob(t, "")
		j.id = fmt.Sprint(i)
		j.idReturned = true
		j.endedAt = time.Unix(int64(i), 0)
		j.done = make(chan struct{})
		if i == 1 {
			j.endedAt = j.endedAt.Add(time.Hour) // an early job that finished last
		}
		if i == 2 {
			j.calls++ // a call still waits on it
		}
		if i > 0 {
			close(j.done)
		}
		table.list = append(table.list, j)
	}
	table.evict()
	list := table.list
	equal(t, "jobs", len(list), maxFinished+2)
	equal(t, "the first", list[0].id+list[1].id+list[2].id+list[3].id, "0125")
	contains(t, table.reportEnds(), fmt.Sprint(maxFinished+2-maxJobsInNote, " more jobs")) // the two evicted ones too
}

func TestServeReportsAJobsEndOnce(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	other := func() string { return notesOf(c.result("run_command", args{"command": "child exit 0"})) }
	id := c.background(w, "child out broke exit 3", args{"cwd": w})
	srv.waitForCommands()
	contains(t, other(), id+" (child out ready", "exit code 3")
	equal(t, "the second time", other(), "")
	equal(t, "its output", c.result("read_job", args{"job_id": id}).Stdout, "broke")

	c.readUntil(c.background(w, "child exit 1", args{"cwd": w}), "never")
	c.result("stop_job", args{"job_id": c.background(w, "child await never", args{"cwd": w})})
	c.background(w, "child exit 1", args{"cwd": w})
	srv.waitForCommands()
	c.reply(c.begin("list_jobs", nil))
	equal(t, "ends that replies have shown", other(), "")

	for range maxJobsInNote + 2 {
		c.background(w, "child await all", args{"cwd": w})
	}
	w.touch("all")
	srv.waitForCommands()
	said := other()
	equal(t, "jobs that are named", strings.Count(said, "job-"), maxJobsInNote)
	contains(t, said, "2 more jobs")
}

func TestServeReadsEndedJobsInOrder(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	late := c.background(w, "child await late out 1", args{"cwd": w})
	early := c.background(w, "child await early out 2", args{"cwd": w})
	w.touch("early")
	<-jobsOf(srv)[1].done
	time.Sleep(50 * time.Millisecond) // longer than a tick of Windows' clock
	w.touch("late")
	srv.waitForCommands()
	for _, want := range []string{early, late} {
		equal(t, "the job", c.result("read_job", args{"job_id": "any"}).JobID, want)
	}
}

func TestServeAnyJobIsNeverAStaleOne(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	silent := c.background(w, "child exit 0", args{"cwd": w})
	srv.waitForCommands()
	said := notesOf(c.result("run_command", args{"command": "child exit 0"}))
	contains(t, said, silent)
	lacks(t, said, "read_job")

	// This job's first call has not replied when the read begins.
	c.begin("run_command", args{"command": "child await go", "cwd": w, "until": "never", "wait_seconds": 0.5})
	res := c.result("read_job", args{"job_id": "any", "wait_seconds": 0.1})
	contains(t, notesOf(res), "Still running", "child await go")
}

func TestServeDoesNotReportTheEndOfAHeldJob(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	id := c.background(w, "child out last", args{"cwd": w})
	srv.waitForCommands()
	srv.mu.Lock()
	defer srv.mu.Unlock()
	j := must(srv.jobs.acquire(id))
	equal(t, "while a call has the job", srv.jobs.reportEnds(), "")
	srv.jobs.release(j)
	contains(t, srv.jobs.reportEnds(), id, "read_job")
}

func TestServeLabelsAJobByWhatItDoes(t *testing.T) {
	for command, want := range map[string]string{
		"cd web && export PATH='a;b':$PATH; npm  test": "npm test",
		"export A=1\nmake": "make",
		"cd web":           "cd web",
	} {
		j := testJob(nil)
		j.command = command
		j.id = "1"
		equal(t, command, j.label(), "1 ("+want+")")
	}
}

func TestServeGivesNoExitCodeForAChild(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	c := connectInProcess(t, srv)
	id := c.result("run_command", args{"command": "child spawn - await a out crashed exit 3", "cwd": w}).JobID
	w.touch("a")
	srv.waitForCommands()
	contains(t, notesOf(c.result("run_command", args{"command": "child exit 0"})), id, "has ended; read_job")
	contains(t, notesOf(c.result("read_job", args{"job_id": id})), "exit_code is the shell's")
}

func TestServeKeepsTheLastBytesOfAJobThatEndedUnseen(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	srv := testServer(w)
	srv.runner.secrets = findSecrets([]string{"API_KEY=made-up-4f9a1c77"})
	c := connectInProcess(t, srv)
	for i, last := range []struct{ written, shown string }{
		{"made-up-4f", "made-up-4f"},
		{`\u4e2d`, "中"},
		{`\344\270`, `\xe4\xb8`},
	} {
		if onWindows && i == 2 { // the code page would decode those bytes
			continue
		}
		name := fmt.Sprint("go", i)
		id := c.background(w, "child await "+name+` out "`+last.written+`"`, args{"cwd": w})
		w.touch(name)
		srv.waitForCommands()
		contains(t, notesOf(c.result("run_command", args{"command": "child exit 0"})), "read_job has its output")
		equal(t, "its output", c.result("read_job", args{"job_id": id}).Stdout, last.shown)
	}
}
