package main

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// These tests cover what ships beside the binary: the manual and the installers.

// documented returns the rows of the table in a page whose first heading is
// given. Of each cell it keeps what is in backquotes, joined by spaces.
func documented(page, heading string) (rows [][]string) {
	_, table, _ := strings.Cut(string(must(os.ReadFile(filepath.Join("docs", page)))), "\n| "+heading+" |")
	table, _, _ = strings.Cut(table, "\n\n")
	for line := range strings.Lines(table) {
		if !strings.HasPrefix(line, "| ") {
			continue
		}
		var row []string
		for _, cell := range strings.Split(line, "|")[1:] {
			names := regexp.MustCompile("`[^`]*`").FindAllString(cell, -1)
			row = append(row, strings.ReplaceAll(strings.Join(names, " "), "`", ""))
		}
		rows = append(rows, row)
	}
	return rows
}

// sameRows compares the first columns of a table, in any order of rows.
func sameRows(t *testing.T, rows [][]string, columns int, want []string) {
	t.Helper()
	var got []string
	for _, row := range rows {
		got = append(got, strings.Join(row[:columns], " "))
	}
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		t.Errorf("the docs have %q, and the code %q", got, want)
	}
}

func TestDocsOfTheCommandLine(t *testing.T) {
	sameRows(t, documented("cli.md", "subcommand"), 1, subcommands)
	var flags, fields []string
	for _, subcommand := range subcommands {
		(&commandLine{subcommand: subcommand}).flagSet().VisitAll(func(f *flag.Flag) {
			flags = append(flags, "--"+f.Name)
			contains(t, usage, "  --"+f.Name)
		})
	}
	sameRows(t, documented("cli.md", "flag"), 1, slices.Compact(slices.Sorted(slices.Values(flags))))
	for _, field := range reflect.VisibleFields(reflect.TypeFor[result]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields = append(fields, name)
		}
	}
	sameRows(t, documented("cli.md", "field"), 1, fields)
}

func TestDocsOfSettings(t *testing.T) {
	var defaults map[string]json.RawMessage
	check(json.Unmarshal(encodeJSON(defaultSettings(), ""), &defaults))
	var want []string
	for _, s := range new(settings).table() {
		want = append(want, s.key+" "+s.variable+" "+anyText(defaults[s.key]))
	}
	sameRows(t, documented("cli.md", "key"), 3, want)
	page := string(must(os.ReadFile("docs/cli.md")))
	contains(t, page, shellChoices...)
	for _, entry := range unattended {
		name, _, _ := strings.Cut(entry, "=")
		contains(t, page, "`"+name)
	}
}

func TestDocsOfTools(t *testing.T) {
	var tools, arguments []string
	for _, offered := range testServer(newWorkplace(t)).tools() {
		names := slices.Sorted(maps.Keys(offered.InputSchema.Properties))
		tools = append(tools, offered.Name+" "+strings.Join(names, " "))
		arguments = append(arguments, names...)
	}
	rows := documented("mcp.md", "tool")
	for _, row := range rows {
		row[1] = strings.Join(slices.Sorted(strings.FieldsSeq(row[1])), " ")
	}
	sameRows(t, rows, 2, tools)
	rows = nil
	for _, row := range documented("mcp.md", "argument") {
		rows = slices.AppendSeq(rows, slices.Chunk(strings.Fields(row[0]), 1))
	}
	sameRows(t, rows, 1, slices.Compact(slices.Sorted(slices.Values(arguments))))
	contains(t, string(must(os.ReadFile("docs/mcp.md"))), slices.Concat(revisions, clientExtras)...)
}

func TestDocsNameEverySourceFile(t *testing.T) {
	page := string(must(os.ReadFile("docs/design.md")))
	for _, name := range must(filepath.Glob("*.go")) {
		if !strings.HasSuffix(name, "_test.go") {
			contains(t, page, "`"+name+"`")
		}
	}
}

func TestDocsLinksLeadSomewhere(t *testing.T) {
	localLink := regexp.MustCompile(`\]\(([^)#:]*)#?([^):]*)\)`) // its groups are the file and the anchor
	for _, page := range slices.Concat(must(filepath.Glob("README*.md")), must(filepath.Glob("docs/*.md"))) {
		for _, link := range localLink.FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			text, err := os.ReadFile(target)
			anchors := strings.ReplaceAll(strings.ToLower(string(text)), " ", "-")
			anchorMissing := link[2] != "" && !strings.Contains(anchors, "#-"+link[2]+"\n")
			if err != nil || anchorMissing {
				t.Errorf("%s: the link %s leads nowhere", page, link[0])
			}
		}
	}
}

func TestDocsREADMEsGiveTheSameExamples(t *testing.T) {
	examples := func(page string) string {
		codeBlock := regexp.MustCompile("(?s)```.*?```")
		return strings.Join(codeBlock.FindAllString(string(must(os.ReadFile(page))), -1), "\n")
	}
	contains(t, examples("README.md"), "make test")
	equal(t, "the Chinese examples", examples("README.zh-CN.md"), examples("README.md"))
}

// An installation is a user with an installer, a release, and a folder to install in.
type installation struct {
	*testing.T
	workplace
	installer string
	binary    string // the name of the one that it should choose
	target    string
	vars      []string
}

const (
	releaseFolder = "a release [1]"
	installFolder = "我的 bin $x 'y'"
)

// forEachInstaller gives each one a machine that seems to have an ARM processor.
func forEachInstaller(t *testing.T, test func(installation)) {
	for installer, shell := range map[string]string{"install.sh": "sh", "install.ps1": "pwsh"} {
		t.Run(installer, func(t *testing.T) {
			t.Parallel()
			w := newWorkplace(t)
			in := installation{
				T: t, workplace: w, installer: installer,
				binary: "shellproxy-windows-arm64.exe",
				target: w.path(installFolder + "/shellproxy.exe"),
			}
			if shell == "sh" {
				unixOnly(t)
				in.binary = "shellproxy-darwin-arm64"
				in.target = w.path(installFolder + "/shellproxy")
				in.write("tools/uname", "#!/bin/sh\n"+
					`if [ "$1" = -s ]; then echo Darwin; else echo "$PROCESSOR_ARCHITECTURE"; fi`)
			}
			need(t, shell)
			in.vars = append(testVariables(string(w)),
				"PROCESSOR_ARCHITECTURE=arm64", "SHELLPROXY_INSTALL_DIR="+installFolder,
				"PATH="+w.path("tools")+string(filepath.ListSeparator)+os.Getenv("PATH"))
			test(in)
		})
	}
}

func (in installation) write(name, text string) {
	check(os.MkdirAll(filepath.Dir(in.path(name)), 0o700))
	check(os.WriteFile(in.path(name), []byte(text), 0o700))
}

// publish puts a binary in the release, with its checksum among others.
func (in installation) publish(binary string) {
	in.write(releaseFolder+"/"+in.binary, binary)
	other := fmt.Sprintf("%x  %s.sig\n", sha256.Sum256([]byte("damaged")), in.binary)
	own := fmt.Sprintf("%x  %s\r\n", sha256.Sum256([]byte(binary)), in.binary)
	in.write(releaseFolder+"/SHA256SUMS", other+own)
}

func (in installation) serveRelease() (url string) {
	if in.installer == "install.sh" {
		need(in.T, "curl")
	}
	site := httptest.NewServer(http.FileServer(http.Dir(in.path(releaseFolder))))
	in.Cleanup(site.Close)
	return site.URL
}

// piped runs the installer as `curl | sh` and `irm | iex` do.
func (in installation) piped(vars ...string) (said string, ok bool) {
	cmd := exec.Command("sh")
	if in.installer == "install.ps1" {
		cmd = exec.Command("pwsh", "-NoProfile", "-NonInteractive", "-Command",
			`[Console]::OutputEncoding = [Text.UTF8Encoding]::new(); $code = 0
			try { [Console]::In.ReadToEnd() | iex } catch { $_.Exception.Message; $code = 1 }
			if ($ErrorActionPreference -eq 'Continue' -and -not $target) { 'the session is as it was' }; exit $code`)
		defer func() { contains(in, said, "the session is as it was") }()
	}
	cmd.Stdin = strings.NewReader(string(must(os.ReadFile(in.installer))))
	return in.run(cmd, vars)
}

func (in installation) run(cmd *exec.Cmd, vars []string) (said string, ok bool) {
	cmd.Dir = string(in.workplace)
	cmd.Env = append(in.vars, vars...)
	out, err := cmd.CombinedOutput()
	return string(out), err == nil
}

func (in installation) checkInstalled(binary string) {
	in.Helper()
	equal(in, "the installed copy", string(must(os.ReadFile(in.target))), binary)
	equal(in, "files in its folder", len(must(os.ReadDir(filepath.Dir(in.target)))), 1)
}

func TestInstallAndUpgrade(t *testing.T) {
	forEachInstaller(t, func(in installation) {
		in.publish("first")
		said, ok := in.piped("SHELLPROXY_RELEASE_URL=" + in.serveRelease() + "/")
		holds(in, "the installer succeeds", ok, said)
		contains(in, said, installFolder, "not on PATH")
		in.checkInstalled("first")

		in.publish("second")
		folders := []string{in.path("tools"), in.path(installFolder), os.Getenv("PATH")}
		said, ok = in.piped("SHELLPROXY_RELEASE_URL="+releaseFolder, "SHELLPROXY_INSTALL_DIR=~/"+installFolder,
			"PATH="+strings.Join(folders, string(filepath.ListSeparator)))
		holds(in, "the installer succeeds", ok && !strings.Contains(said, "PATH"), said)
		in.checkInstalled("second")
	})
}

func TestInstallFromTheReleaseBesideIt(t *testing.T) {
	forEachInstaller(t, func(in installation) {
		in.publish("carried")
		script := strings.Replace(readFile(in.T, in.installer), "'' # written in", "'nowhere' # written in", 1)
		in.write(releaseFolder+"/"+in.installer, script)
		cmd := exec.Command("sh", releaseFolder+"/install.sh")
		if in.installer == "install.ps1" {
			cmd = exec.Command("pwsh", "-NoProfile", "-ExecutionPolicy", "Bypass", "-File", releaseFolder+"/install.ps1")
		}
		said, ok := in.run(cmd, nil)
		holds(in, "the installer succeeds", ok, said)
		in.checkInstalled("carried")
	})
}

func TestInstallWithOnlyBusyBox(t *testing.T) {
	linuxOnly(t)
	need(t, "busybox")
	forEachInstaller(t, func(in installation) {
		if in.installer != "install.sh" {
			return
		}
		for _, applet := range strings.Fields("wget sha256sum grep sed cat mv rm mkdir mktemp chmod dirname") {
			check(os.Symlink(must(exec.LookPath("busybox")), in.path("tools/"+applet)))
		}
		in.publish("first")
		said, ok := in.piped("SHELLPROXY_RELEASE_URL="+in.serveRelease(), "PATH="+in.path("tools"))
		holds(in, "the installer succeeds", ok, said)
		in.checkInstalled("first")
	})
}

func TestInstallFailureKeepsTheOldCopy(t *testing.T) {
	forEachInstaller(t, func(in installation) {
		in.write(installFolder+"/"+filepath.Base(in.target), "old")
		fails := func(why string, vars ...string) {
			said, ok := in.piped(vars...)
			holds(in, "the installer fails", !ok, said)
			contains(in, said, "shellproxy was not installed", why)
			in.checkInstalled("old")
		}
		fails("set SHELLPROXY_RELEASE_URL")
		for _, release := range []string{in.serveRelease(), releaseFolder} {
			from := "SHELLPROXY_RELEASE_URL=" + release
			in.publish("new")
			in.write(releaseFolder+"/"+in.binary, "damaged")
			fails("does not match its checksum", from)
			check(os.Remove(in.path(releaseFolder + "/SHA256SUMS")))
			fails("cannot get "+release+"/SHA256SUMS", from)
		}
		in.vars = append(in.vars, "SHELLPROXY_RELEASE_URL="+releaseFolder)
		in.write(releaseFolder+"/SHA256SUMS", "<html>Please sign in</html>")
		fails("has no checksum for " + in.binary)
		intel := map[string]string{"install.sh": "x86_64", "install.ps1": "AMD64"}[in.installer]
		fails("cannot get", "PROCESSOR_ARCHITECTURE="+intel)
		fails("no binary for", "PROCESSOR_ARCHITECTURE=mips")
		fails("cannot write in", "SHELLPROXY_INSTALL_DIR="+in.target+"/under a file")
	})
}

func TestInstallFromSource(t *testing.T) {
	forEachInstaller(t, func(in installation) {
		need(in.T, "go")
		script := must(filepath.Abs(in.installer))
		cmd := exec.Command("sh", script)
		if in.installer == "install.ps1" {
			cmd = exec.Command("pwsh", "-NoProfile", "-ExecutionPolicy", "Bypass", "-File", script)
		}
		cache := strings.TrimSpace(string(must(exec.Command("go", "env", "GOCACHE").Output())))
		said, ok := in.run(cmd, []string{"GOCACHE=" + cache, "GOPROXY=off", "GIT_DIR=nowhere", // as when git distrusts the checkout
			"PROCESSOR_ARCHITECTURE=" + runtime.GOARCH})
		holds(in, "the installer succeeds", ok, said)
		if !onWindows {
			check(os.Chmod(in.target, 0o700)) // install.ps1 believes that this is Windows
		}
		contains(in, string(must(exec.Command(in.target, "version").Output())), "shellproxy ")
	})
}

func TestDocsRecipesStartAServer(t *testing.T) {
	recipes := regexp.MustCompile(`(?m)(-- shellproxy serve --|"serve")[^\]\n]*`)
	for _, page := range []string{"README.md", "docs/mcp.md"} {
		for _, recipe := range recipes.FindAllString(readFile(t, page), -1) {
			words := strings.Fields(strings.NewReplacer(`"`, "", ",", "", "-- shellproxy", "").Replace(recipe))
			line := commandLine{config: config{sources: map[string]string{}}}
			equal(t, recipe, line.parse(words), nil)
			equal(t, recipe+": timeout and format", fmt.Sprint(line.Timeout, " ", line.brief), "600 true")
		}
	}
}
