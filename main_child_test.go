package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// childMain is a program for commands to run, the same on every system. Its
// arguments are steps, each a verb and a value.
func childMain() {
	for args := os.Args[1:]; len(args) > 0; args = args[2:] {
		switch verb, value := args[0], args[1]; verb {
		case "out": // with Go's escapes
			os.Stdout.WriteString(must(strconv.Unquote(`"` + value + `"`)))
		case "err":
			os.Stderr.WriteString(must(strconv.Unquote(`"` + value + `"`)))
		case "count":
			for i := range must(strconv.Atoi(value)) {
				fmt.Println(i + 1)
			}
		case "copy":
			io.Copy(os.Stdout, os.Stdin)
		case "env":
			fmt.Println(os.Getenv(value))
		case "args":
			fmt.Printf("%q\n", args[1:])
			return
		case "await":
			eventually(impatient{}, value, func() bool { return exists(value) })
		case "ignore":
			signal.Ignore(syscall.SIGTERM, syscall.SIGHUP)
		case "spawn": // the remaining steps, in a child that inherits our outputs
			child := exec.Command("child", args[2:]...)
			child.Stdout, child.Stderr = os.Stdout, os.Stderr
			check(child.Start())
			return
		case "live":
			live(must(filepath.Abs(value)))
		case "exit":
			os.Exit(must(strconv.Atoi(value)))
		default:
			panic("unknown step " + verb)
		}
	}
}

type impatient struct{}

func (impatient) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// live answers isAlive until it is killed, or its file goes with the test's
// folder. So no test needs a pid, and a failed one leaves nothing behind.
func live(path string) {
	check(os.Chdir(filepath.VolumeName(path) + string(filepath.Separator)))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	greeting := listener.Addr().String() + " " + randomWord() // a later process may get the port
	check(os.WriteFile(path, []byte(greeting), 0o600))
	go func() {
		for {
			caller := must(listener.Accept())
			io.WriteString(caller, greeting)
			caller.Close()
		}
	}()
	for exists(path) {
		time.Sleep(100 * time.Millisecond)
	}
}

func isAlive(path string) bool {
	greeting, _ := os.ReadFile(path)
	var address string
	fmt.Sscan(string(greeting), &address)
	callee, err := net.Dial("tcp", address)
	if err != nil {
		return false
	}
	defer callee.Close()
	callee.SetDeadline(time.Now().Add(patience / 4))
	heard, _ := io.ReadAll(callee)
	return string(heard) == string(greeting)
}

// A launchReport is what a stand-in for wsl.exe was started with.
type launchReport struct {
	Args, Env []string
	Dir       string
}

func reportLaunch() {
	os.Stdout.Write(encodeJSON(launchReport{os.Args[1:], os.Environ(), must(os.Getwd())}, ""))
}
