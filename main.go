// Shellproxy runs a shell command for an AI agent, and returns what a person
// would have seen in the terminal. docs/design.md is a map of the source.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
)

const programName = "shellproxy"

// version is set by the linker in a release.
var version string

// The subcommands of the copies that this program starts of itself.
const (
	drainCommand = "__drain" // reads a background child's pipe to its end
	guardCommand = "__guard" // ends our commands if we are killed
)

const usage = `shellproxy runs a shell command and returns what a person would have seen.

Usage:
  shellproxy run [flags] COMMAND   run one command and print the result
  shellproxy serve [flags]         be an MCP server on stdio
  shellproxy strip                 clean stdin to stdout
  shellproxy detect                show the shells and the settings in force
  shellproxy version

Flags, before or after the subcommand:
  --shell NAME         %s (default auto)
  --timeout TIME       seconds (30, 0.5) or a duration (2m); 0 is no limit (default 60)
  --strip-ansi=false   keep escape codes and carriage returns
  -h, --help

Flags of run:
  --output json|text   one JSON object (the default), or the cleaned streams
  --stream             labelled lines as they come, then the exit code
  --file PATH          also write the JSON result to PATH
  --truncate BYTES     keep the head and tail of the output, and save the whole
  --env KEY=VALUE      set a variable; may be repeated
  --cwd DIR            work in DIR
  --stdin FILE         the command's input; - is our own stdin
  --pty                run on a pseudo-terminal (Linux, macOS)

Examples:
  shellproxy run "git status"
  shellproxy run --timeout 10m --truncate 8000 "go test ./..."
  shellproxy run --stream --cwd web --env PORT=8080 "npm run build"
  git diff | shellproxy run --stdin - --output text "wc -l"
  shellproxy strip < build.log

The exit status is the command's own: 124 after a timeout, 128+n after signal n,
and 125 if shellproxy itself fails. Defaults come from ~/.shellproxy.json and
SHELLPROXY_* variables. This is not a sandbox: a command has all your rights.
`

// A host is the process's streams and environment.
type host struct {
	stdin, stdout, stderr *os.File
	env                   environment
}

func main() {
	os.Exit(host{os.Stdin, os.Stdout, os.Stderr, environment{runtime.GOOS, os.Environ()}}.main(os.Args[1:]))
}

// main returns the exit status.
func (h host) main(args []string) int {
	status, err := h.dispatch(args)
	if err != nil {
		h.say(err.Error())
		return statusFailed
	}
	return status
}

// say prints one line on stderr.
func (h host) say(message string) {
	fmt.Fprintf(h.stderr, "%s: %s\n", programName, strings.NewReplacer("\n", `\n`, "\r", `\r`).Replace(message))
}

func (h host) print(text []byte) error {
	_, err := h.stdout.Write(text)
	return err
}

func (h host) dispatch(args []string) (int, error) {
	switch strings.Join(args, " ") {
	case drainCommand:
		_, err := io.Copy(io.Discard, h.stdin)
		return 0, err
	case guardCommand:
		runGuard(h.stdin)
		return 0, nil
	}
	line, err := parseCommandLine(args)
	switch {
	case errors.Is(err, flag.ErrHelp), line.subcommand == "help":
		return 0, h.print(fmt.Appendf(nil, usage, strings.Join(shellChoices(), ", ")))
	case err != nil:
		return 0, err
	case line.subcommand == "version":
		return 0, h.print(fmt.Appendln(nil, programName, currentVersion()))
	}
	conf, err := loadConfig(h.env)
	if err = cmp.Or(err, line.apply(&conf.settings)); err != nil {
		return 0, err
	}
	for _, warning := range conf.warnings {
		h.say(warning)
	}
	switch line.subcommand {
	case "run":
		return h.run(line, conf.settings)
	case "serve":
		return h.serve(conf.settings)
	case "strip":
		return h.strip(conf.settings)
	}
	return 0, h.detect(conf)
}

func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "dev")
	}
	return cmp.Or(version, "dev")
}

func (h host) detect(conf config) error {
	m := machine{h.env, defaultDistribution}
	report := struct {
		Shell      string            `json:"shell"`
		Reason     string            `json:"reason"`
		Shells     map[string]string `json:"shells"`
		Settings   settings          `json:"settings"`
		ConfigFile string            `json:"config_file"`
	}{Shells: map[string]string{}, Settings: conf.settings, ConfigFile: conf.file}
	if s, err := m.choose(autoShell); err == nil {
		report.Shell, report.Reason = s.name, s.reason
	} else {
		report.Reason = err.Error()
	}
	for _, s := range m.installed() {
		report.Shells[s.name] = s.path
	}
	return h.print(encodeJSON(report, "  "))
}
