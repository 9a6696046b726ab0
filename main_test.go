package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// This file runs the scripts in testdata, and has the helpers that all tests share.

// TestMain also puts the test binary on PATH under the names shellproxy and child (see childMain).
// When it is started as wsl.exe, it stands in for that program.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "wsl.exe" {
		reportLaunch()
		return
	}
	// Under nohup, every process that the tests start would ignore SIGHUP, unless it is caught here.
	if strings.HasSuffix(os.Args[0], ".test") && signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	testscript.Main(m, map[string]func(){"shellproxy": main, "child": childMain})
}

func TestCommandLineScripts(t *testing.T) { runScripts(t, "main") }
func TestConfigScripts(t *testing.T)      { runScripts(t, "config") }
func TestDetectScripts(t *testing.T)      { runScripts(t, "detect") }
func TestRunScripts(t *testing.T)         { runScripts(t, "run") }
func TestStripScripts(t *testing.T)       { runScripts(t, "strip") }
func TestServeScripts(t *testing.T)       { runScripts(t, "serve") }

const onWindows = runtime.GOOS == "windows"

func underWine() bool {
	return os.Getenv("SHELLPROXY_TEST_WINE") != ""
}

func underRaceDetector() bool {
	build, _ := debug.ReadBuildInfo()
	return slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// rounds returns how many times a test should repeat its work: n, or a twentieth
// of n under the race detector, which makes the work about twenty times slower.
func rounds(n int) int {
	if underRaceDetector() {
		return max(n/20, 2)
	}
	return n
}

// testVariables returns the environment of every shellproxy that a test starts.
func testVariables(home string) []string {
	vars := []string{
		"HOME=" + home, "USERPROFILE=" + home, "TMPDIR=" + home, "TMP=" + home,
		"GORACE=atexit_sleep_ms=0 halt_on_error=1", "POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off",
	}
	if onWindows {
		vars = append(vars, "SHELLPROXY_SHELL=cmd") // whether or not the machine has WSL
	}
	for _, name := range []string{
		"PATH", "PATHEXT", "COMSPEC", "WINDIR", "LOCALAPPDATA", "SYSTEMROOT", "PROGRAMFILES",
		"DOTNET_ROOT", "GOCOVERDIR",
	} {
		if value := os.Getenv(name); value != "" {
			vars = append(vars, name+"="+value)
		}
	}
	return vars
}

// have reports whether a program that a test needs is installed, and prints a message
// if it is not. With SHELLPROXY_TEST_ALL set, a missing program is an error.
func have(program string) (bool, error) {
	if _, err := exec.LookPath(program); err == nil || underWine() {
		return err == nil, nil
	}
	if os.Getenv("SHELLPROXY_TEST_ALL") != "" {
		return false, fmt.Errorf("%s is not installed, and SHELLPROXY_TEST_ALL allows no skip", program)
	}
	fmt.Printf("skipping a test that needs %s, which is not installed\n", program)
	return false, nil
}

// need skips the test unless all the programs are installed.
func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if ok, err := have(program); err != nil {
			t.Fatal(err)
		} else if !ok {
			t.Skip("no " + program)
		}
	}
}

// haveLandlock reports whether this kernel can limit writes, and prints a message if it cannot.
var haveLandlock = sync.OnceValue(func() bool {
	said, _ := exec.Command("shellproxy", "run", "--writable", ".", "exit 0").CombinedOutput()
	if bytes.Contains(said, []byte("cannot be enforced")) {
		fmt.Printf("skipping the tests that need Landlock: %s", said)
		return false
	}
	return true
})

// runScripts runs the scripts testdata/FAMILY_*.txtar.
func runScripts(t *testing.T, family string) {
	files, _ := filepath.Glob(filepath.Join("testdata", family+"_*.txtar"))
	if len(files) == 0 {
		t.Fatal("no scripts")
	}
	testscript.Run(t, testscript.Params{
		Files:               files,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			temporary := env.Getenv("TMPDIR") + env.Getenv("TMP")
			env.Vars = append(append(env.Vars, testVariables(env.WorkDir)...), "TMPDIR="+temporary, "TMP="+temporary)
			return nil
		},
		Condition: func(name string) (bool, error) {
			if program, ok := strings.CutPrefix(name, "have:"); ok {
				return have(program)
			}
			if name == "landlock" {
				return haveLandlock(), nil
			}
			return false, errors.New("unknown condition")
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status": scriptStatus, "refused": scriptRefused, "field": scriptField,
			"alive": scriptAlive, "gone": scriptGone,
		},
	})
}

// scriptStatus implements `status N PROGRAM ARG...`, which runs a program that must exit with status N.
func scriptStatus(ts *testscript.TestScript, _ bool, args []string) {
	var status int
	var failure *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &failure) {
		status = int(int32(failure.ExitCode()))
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// scriptRefused implements `refused TEXT ARG...`, which runs shellproxy with the
// arguments. It must fail, and print only one line on stderr, which contains TEXT.
func scriptRefused(ts *testscript.TestScript, _ bool, args []string) {
	scriptStatus(ts, false, append([]string{"125", "shellproxy"}, args[1:]...))
	said := ts.ReadFile("stderr")
	isOneMessage := strings.Count(said, "\n") == 1 && strings.HasPrefix(said, "shellproxy: ")
	if ts.ReadFile("stdout") != "" || !isOneMessage || !strings.Contains(said, args[0]) {
		ts.Fatalf("want nothing but one line on stderr, with %q", args[0])
	}
}

// scriptField implements `field NAME JSON`, which checks one field of the JSON object
// on stdout. A missing field counts as null.
func scriptField(ts *testscript.TestScript, _ bool, args []string) {
	var object map[string]json.RawMessage
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &object))
	if got := strings.TrimSpace(string(encodeJSON(object[args[0]], ""))); got != args[1] {
		ts.Fatalf("%s is %s, want %s", args[0], got, args[1])
	}
}

// scriptAlive implements `alive NAME...`, which waits until each `child live NAME` is running.
func scriptAlive(ts *testscript.TestScript, _ bool, names []string) {
	for _, name := range names {
		eventually(ts, name+" to start", func() bool { return isAlive(ts.MkAbs(name)) })
	}
}

// scriptGone implements `gone NAME...`, which waits until each `child live NAME` has ended.
func scriptGone(ts *testscript.TestScript, _ bool, names []string) {
	for _, name := range names {
		eventually(ts, name+" to end", func() bool { return !isAlive(ts.MkAbs(name)) })
	}
}

// patience is the time limit for every wait in a test. It is far longer than anything
// takes on a busy machine, so only a failing test reaches it.
const patience = time.Minute

// eventually polls until holds returns true, and fails the test if that takes longer than patience.
func eventually(t interface{ Fatalf(string, ...any) }, what string, holds func() bool) {
	for end := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.400q, want %.400q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// holds fails the test unless condition is true. It then shows looked: the text or the value that
// the condition was about.
func holds[T any](t testing.TB, what string, condition bool, looked T) {
	t.Helper()
	if !condition {
		text := fmt.Sprintf("%+v", looked)
		t.Errorf("%s: not so of these %d bytes: %.1200q", what, len(text), text)
	}
}

// lacks fails the test if text contains any of the parts.
func lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		holds(t, "no "+strconv.Quote(part), !strings.Contains(text, part), text)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from %.600q", part, text)
		}
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A workplace is a folder that is a test's home, working and temporary directory.
type workplace string

func newWorkplace(t testing.TB) workplace {
	dir := must(os.MkdirTemp("", "shellproxy-test"))
	// On Windows, the folder cannot be removed until every child that works in it has exited.
	t.Cleanup(func() { eventually(t, "the folder to go", func() bool { return os.RemoveAll(dir) == nil }) })
	return workplace(dir)
}

func (w workplace) path(name string) string { return filepath.Join(string(w), name) }
func (w workplace) touch(name string)       { check(os.WriteFile(w.path(name), nil, 0o600)) }

// command returns a shellproxy command that runs in w.
func (w workplace) command(args ...string) *exec.Cmd {
	cmd := exec.Command("shellproxy", args...)
	cmd.Dir = string(w)
	cmd.Env = testVariables(string(w))
	cmd.Stderr = os.Stderr
	return cmd
}

// hasFile checks whether a file exists in w.
func (w workplace) hasFile(t testing.TB, name string, want bool) {
	t.Helper()
	files, _ := filepath.Glob(w.path("*"))
	holds(t, fmt.Sprint(name, " exists is ", want), exists(w.path(name)) == want, files)
}

func (w workplace) await(t testing.TB, name string) {
	eventually(t, name+" to exist", func() bool { return exists(w.path(name)) })
}

func (w workplace) awaitAlive(t testing.TB, names ...string) {
	for _, name := range names {
		eventually(t, name+" to start", func() bool { return isAlive(w.path(name)) })
	}
}

func (w workplace) awaitGone(t testing.TB, names ...string) {
	for _, name := range names {
		eventually(t, name+" to end", func() bool { return !isAlive(w.path(name)) })
	}
}

func unixOnly(t testing.TB) {
	if onWindows {
		t.Skip("for a POSIX shell")
	}
}

// childMain is the program child, which test commands run because it behaves the same on every
// system. Its arguments are steps, each a verb and a value. For example, `child out hi await go exit 3`
// prints "hi", waits until the file "go" exists, and exits with status 3.
func childMain() {
	for args := os.Args[1:]; len(args) > 0; args = args[2:] {
		switch verb, value := args[0], args[1]; verb {
		case "out": // the value may contain Go's escape sequences
			os.Stdout.WriteString(must(strconv.Unquote(`"` + value + `"`)))
		case "err":
			os.Stderr.WriteString(must(strconv.Unquote(`"` + value + `"`)))
		case "count":
			for i := range must(strconv.Atoi(value)) {
				fmt.Println(i + 1)
			}
		case "copy":
			io.Copy(os.Stdout, os.Stdin)
		case "slowcopy": // pauses for the value between each read and its write
			io.Copy(writerFunc(func(text []byte) {
				time.Sleep(must(time.ParseDuration(value)))
				os.Stdout.Write(text)
			}), struct{ io.Reader }{os.Stdin})
		case "env":
			fmt.Println(os.Getenv(value))
		case "args":
			fmt.Printf("%q\n", args[1:])
			return
		case "await":
			eventually(panicOnFatal{}, value, func() bool { return exists(value) })
		case "converse": // sends a file of requests to a server, and waits for each reply
			converseWithServer(value)
		case "ask": // prompts on the terminal, whatever stdin is
			fmt.Print(value + "? ")
			terminal := must(os.Open(map[bool]string{true: "CONIN$", false: "/dev/tty"}[onWindows]))
			answer, _ := bufio.NewReader(terminal).ReadString('\n')
			fmt.Printf("got %q\n", strings.TrimSpace(answer))
		case "truncate": // truncates a file without opening it
			check(os.Truncate(value, 0))
		case "touch":
			check(os.WriteFile(value, nil, 0o600))
		case "ignore":
			signal.Ignore(syscall.SIGTERM, syscall.SIGHUP)
		case "interrupt": // prints the value, and waits for Ctrl-C
			interrupts := make(chan os.Signal, 1)
			signal.Notify(interrupts, os.Interrupt)
			fmt.Println(value)
			select {
			case <-interrupts:
				fmt.Println("interrupted")
			case <-time.After(patience / 4):
			}
		case "spawn": // leaves the remaining steps to a child that inherits stdout and stderr
			child := exec.Command("child", args[2:]...)
			child.Stdout = os.Stdout
			child.Stderr = os.Stderr
			check(child.Start())
			return
		case "live":
			stayAlive(must(filepath.Abs(value)))
		case "exit":
			os.Exit(must(strconv.Atoi(value)))
		default:
			panic("unknown step " + verb)
		}
	}
}

// A panicOnFatal takes the place of a testing.T in the child program.
type panicOnFatal struct{}

func (panicOnFatal) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// stayAlive implements `child live`. It writes a local address to the file at path, and answers
// isAlive there until it is killed or the file is removed with the test's folder. So no test
// needs a pid, and a failed test leaves no process behind.
func stayAlive(path string) {
	check(os.Chdir(filepath.VolumeName(path) + string(filepath.Separator)))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	greeting := listener.Addr().String() + " " + randomWord() // random, since a later process may reuse the port
	check(os.WriteFile(path, []byte(greeting), 0o600))
	go func() {
		for {
			conn := must(listener.Accept())
			io.WriteString(conn, greeting)
			conn.Close()
		}
	}()
	for exists(path) {
		time.Sleep(100 * time.Millisecond)
	}
}

// isAlive reports whether the `child live` that wrote the file at path is still running.
func isAlive(path string) bool {
	greeting, _ := os.ReadFile(path)
	var address string
	fmt.Sscan(string(greeting), &address)
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(patience / 4))
	received, _ := io.ReadAll(conn)
	return string(received) == string(greeting)
}

// A launchReport holds the arguments, environment and directory with which the stand-in for wsl.exe was started.
type launchReport struct {
	Args, Env []string
	Dir       string
}

func reportLaunch() {
	os.Stdout.Write(encodeJSON(launchReport{os.Args[1:], os.Environ(), must(os.Getwd())}, ""))
}

func linuxOnly(t testing.TB) {
	if runtime.GOOS != "linux" {
		t.Skip("for Linux")
	}
}

// converseWithServer sends each line of the file requests to a new server, and prints the replies. It keeps
// the server's stdin open until the last reply, since closing it gives a command only stdinCloseGrace to finish.
func converseWithServer(requests string) {
	server := exec.Command("shellproxy", "serve")
	in := must(server.StdinPipe())
	replies := bufio.NewReader(must(server.StdoutPipe()))
	check(server.Start())
	for line := range bytes.Lines(must(os.ReadFile(requests))) {
		in.Write(line)
		if bytes.Contains(line, []byte(`"id"`)) {
			os.Stdout.Write(must(replies.ReadBytes('\n')))
		}
	}
	in.Close()
	check(server.Wait())
}

func TestStripPrintsWhatItHoldsAtASignal(t *testing.T) {
	unixOnly(t)
	t.Parallel()
	cmd := newWorkplace(t).command("strip")
	in := must(cmd.StdinPipe())
	out := must(cmd.StdoutPipe())
	start(t, cmd)
	// The text is small enough to arrive in one read, and long enough that strip prints some of it
	// at once. So the first byte of output shows that all the text has arrived.
	text := strings.Repeat("a\n", pipeRows+10)
	must(io.WriteString(in, text))
	must(out.Read(make([]byte, 1)))
	check(cmd.Process.Signal(syscall.SIGTERM))
	equal(t, "the rest", string(must(io.ReadAll(out))), text[1:])
	cmd.Wait()
	equal(t, "status", cmd.ProcessState.ExitCode(), 143)
}
