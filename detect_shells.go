package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// This file finds cmd, PowerShell and WSL, and builds their command lines. None
// of them takes a command as plainly as bash -c does. The code is portable, so
// that it can be tested on any system.

const (
	// maxCmdLine is the most characters that cmd reads as one line.
	maxCmdLine = 8191
	// utf8Page is the number that Windows gives to UTF-8 as a code page.
	utf8Page = 65001
)

// findCmd finds the cmd.exe that comes with Windows.
func findCmd(m machine, _ string) (string, error) {
	if !m.windows() {
		return "", errors.New("it runs on Windows only")
	}
	// Not COMSPEC, which may name another interpreter.
	return m.firstProgram([]string{m.system32("cmd.exe")}, "it is not in System32")
}

// An oemPage is the code page in which Windows' console programs work by default.
type oemPage struct {
	number int
	encode func(text string) (encoded string, ok bool) // it fails if the page lacks a character
}

// prepareCmd starts two cmds. The code page must be set before the cmd that runs the
// command starts, so an outer cmd sets it. The outer cmd takes the command from a
// variable only after parsing, so it interprets none of it.
//
// The code page is UTF-8, unless the command names a batch file that is not UTF-8. cmd reads
// a batch file in the console's page, so that file would be garbled.
func prepareCmd(l *launch, call invocation) error {
	if dir, _ := filepath.Abs(l.dir); strings.HasPrefix(dir, `\\`) {
		return fmt.Errorf("cmd cannot work in the UNC directory %s; use the shell pwsh, or a cwd on a drive", dir)
	}
	page := oemPage{utf8Page, func(text string) (string, bool) { return text, true }}
	if namesLegacyBatchFile(call.command, l.dir) {
		page = call.oem
	}
	const variable = "SHELLPROXY_COMMAND"
	inner := fmt.Sprintf(`"%s" /d /v:off /s /c "!%s!"`, l.path, variable)
	// chcp would swallow the command's input.
	outer := fmt.Sprintf(`"%s" %d >nul <nul & %s`, l.env.system32("chcp.com"), page.number, inner)
	l.commandLine = fmt.Sprintf(`"%s" /d /v:on /s /c "%s"`, l.path, outer)

	command := strings.Trim(strings.ReplaceAll(call.command, "\r\n", "\n"), "\r\n")
	lines := strings.Split(command, "\n")
	for _, line := range lines {
		if n := windowsLength(line); n > maxCmdLine {
			return fmt.Errorf("cmd takes at most %d characters in a line, and this command has one of %d; "+
				"shorten it, or use the shell pwsh", maxCmdLine, n)
		}
	}
	// cmd /c would drop all after the first line, and report success.
	if len(lines) > 1 || windowsLength(outer+command) > maxCmdLine {
		script, ok := page.encode("@echo off\r\n" + strings.Join(lines, "\r\n") + "\r\n")
		if !ok { // a character would become ?, which is a wildcard
			return fmt.Errorf("the command names a batch file that needs code page %d, which lacks some of the "+
				"command's characters; run that file in a call of its own, or save it as UTF-8", page.number)
		}
		path, err := call.writeScript(".cmd", script)
		if err != nil {
			return err
		}
		command = `"` + path + `"`
		l.notes = append(l.notes, "cmd ran the command from a batch file, where batch rules hold: "+
			"write %%i, not %i, in a for loop, and put call before another batch file such as npm.")
	}
	l.env = l.env.with(variable + "=" + command)
	return nil
}

// cmdWordPattern matches a word of a cmd command, or a part that is in quotes.
var cmdWordPattern = lazyPattern(`"[^"]*"`, `[^\s"&|()<>@,;=]+`)

// namesLegacyBatchFile reports whether a word of the command is a batch file that is not
// UTF-8. The word may lack the extension. A relative name is looked for in dir.
func namesLegacyBatchFile(command, dir string) bool {
	for _, word := range cmdWordPattern().FindAllString(command, -1) {
		word = strings.Trim(word, `"`)
		if !filepath.IsAbs(word) {
			word = filepath.Join(dir, word)
		}
		if strings.HasPrefix(word, `\\`) { // looking on the network could take long
			continue
		}
		for _, path := range []string{word, word + ".bat", word + ".cmd"} {
			if !endsWith([]byte(folded(path)), ".bat", ".cmd") {
				continue
			}
			if text, _ := os.ReadFile(path); !utf8.Valid(text) {
				return true
			}
		}
	}
	return false
}

// windowsLength returns the length of text as Windows counts it, in UTF-16 code units.
func windowsLength(text string) int {
	return len(utf16.Encode([]rune(text)))
}

// findPowerShell finds pwsh, or failing that the Windows PowerShell that comes with Windows.
func findPowerShell(m machine, _ string) (string, error) {
	paths := m.onPath("pwsh")
	if m.windows() {
		paths = append(paths, filepath.Join(m.get("PROGRAMFILES"), "PowerShell", "7", "pwsh.exe"))
		paths = append(paths, m.onPath("powershell")...)
		paths = append(paths, m.system32(filepath.Join("WindowsPowerShell", "v1.0", "powershell.exe")))
	}
	return m.firstProgram(paths, "it is not on PATH")
}

// isWindowsPowerShell reports whether a program is the 5.1 that comes with Windows.
func isWindowsPowerShell(path string) bool {
	return strings.EqualFold(filepath.Base(path), "powershell.exe")
}

// maxVariable is the longest command that is passed in a variable. Windows
// allows one 32,767 characters.
const maxVariable = 16 << 10

// layoutWidth is the columns that objects get, since a table drops what does not fit.
const layoutWidth = "4096"

// powerShellWrapper runs the caller's text. Each of PowerShell's own ways to
// take a command loses exit codes, or syntax errors, or writes errors as XML.
//
// It is ASCII without double quotes, which no argument quoting can damage, and
// one line, since errors would otherwise quote it. It runs on 5.1 and 7.
var powerShellWrapper = []string{
	// No progress displays and no shortened lists. 5.1 would read UTF-8 files as the ANSI code page.
	`$ProgressPreference = 'SilentlyContinue'`,
	`$FormatEnumerationLimit = -1`,
	`$PSDefaultParameterValues['Out-String:Width'] = ` + layoutWidth,
	`if ($PSVersionTable.PSVersion.Major -lt 6) { $PSDefaultParameterValues['Get-Content:Encoding'] = 'UTF8' }`,

	`$_spText = if ($env:SHELLPROXY_COMMAND_FILE) ` +
		`{ Get-Content -Raw -LiteralPath $env:SHELLPROXY_COMMAND_FILE } else { $env:SHELLPROXY_COMMAND }`,
	`$env:SHELLPROXY_COMMAND = $env:SHELLPROXY_COMMAND_FILE = $null`,
	`$LASTEXITCODE = $_spSucceeded = $null`, // strict mode refuses to read what was never set

	// With 2>&1, 5.1 makes an error of each line on a program's stderr, though the program succeeded.
	`$_spIsStderr = { $args[0] -is [Management.Automation.ErrorRecord] -and ` +
		`$args[0].FullyQualifiedErrorId -like 'NativeCommandError*' }`,
	`$_spStatus = { if ($_spSucceeded -or ($LASTEXITCODE -eq 0 -and $Error.Count -and (& $_spIsStderr $Error[0]))) ` +
		`{ 0 } elseif ($LASTEXITCODE) { $LASTEXITCODE } else { 1 } }`,

	// Under AppLocker, most of what follows is forbidden, so the text runs plainly.
	// If it returns early, its last line is not reached.
	`if ($ExecutionContext.SessionState.LanguageMode -ne 'FullLanguage') { ` +
		`Invoke-Expression ($_spText + [char]10 + [char]10 + '$_spSucceeded = $?') | Out-Default; $_spRan = $?; ` +
		`if ($null -eq $_spSucceeded) { $_spSucceeded = $_spRan -and -not $LASTEXITCODE }; exit (& $_spStatus) }`,

	// Plain UTF-8 text.
	`try { $OutputEncoding = [Text.UTF8Encoding]::new($false); ` +
		`[Console]::OutputEncoding = $OutputEncoding } catch { }`,
	`if ($PSStyle) { $PSStyle.OutputRendering = 'PlainText' }`,

	// The text is compiled by itself, so that param and using can come first.
	`try { $_spCode = [scriptblock]::Create($_spText) } ` +
		`catch { [Console]::Error.WriteLine($_.Exception.GetBaseException().Message); exit 1 }`,

	// Objects are laid out wide enough to keep every column. The layout is ended
	// as the engine exits, since an exit in the text would lose a table under way.
	// Format-Wide, and any table in 5.1, pads its lines to that whole width.
	`$_spLayout = { Out-String -Stream -Width ` + layoutWidth + ` | ` +
		`& { process { [Console]::Out.WriteLine(($_ -replace ' {1000,}', '  ')) } } }.GetSteppablePipeline()`,
	`$_spLayout.Begin($true)`,
	// On a terminal such a handler makes Ctrl-C hang, so there the layout is ended below.
	`$_spPiped = [Console]::IsOutputRedirected`,
	`if ($_spPiped) ` +
		`{ [void](Register-EngineEvent -SourceIdentifier PowerShell.Exiting -Action { $global:_spLayout.End() }) }`,

	// If the last stage of a pipeline is named Out-Default, programs write straight
	// to our stdout, unbuffered and undecoded. This one gives that name back before
	// the text runs. In its end block, $? still tells how the last statement went.
	`function Out-Default { begin { Remove-Item Function:\Out-Default } ` +
		`process { if ($_ -is [Management.Automation.ErrorRecord] -and (& $_spIsStderr $_)) ` +
		`{ $_spLayout.Process($_.Exception.Message) } else { $_spLayout.Process($_) } } ` +
		`end { $global:_spSucceeded = $? } }`,
	// From 7.3 on, a clean block runs even after an exit in the text.
	`$_spCleans = -not $_spPiped -and $PSVersionTable.PSVersion -ge [version]'7.3'`,
	`if ($_spCleans) { ${function:Out-Default} = ` +
		`[scriptblock]::Create([string]${function:Out-Default} + ' clean { $_spLayout.End() }') }`,
	`$_spSucceeded = $true`,

	// As with -Command, stdin is left to programs unless the text reads $input.
	`$_spReads = $_spCode.Ast.ProcessBlock -or ` +
		`$_spCode.Ast.Find({ $args[0].VariablePath.UserPath -eq 'input' }, $false)`,
	`$_spLines = { $in = [IO.StreamReader]::new([Console]::OpenStandardInput()); ` +
		`while (-not $in.EndOfStream) { $in.ReadLine() } }`,
	// There is no try around this, within which any error would end the text.
	`if ($_spReads) { & $_spLines | . $_spCode | Out-Default } else { . $_spCode | Out-Default }`,
	`if (-not $_spPiped -and -not $_spCleans) { $_spLayout.End() }`,
	`exit (& $_spStatus)`,
}

// preparePowerShell starts PowerShell on powerShellWrapper. The command reaches the
// wrapper in a variable, or in a file if it is longer than maxVariable.
func preparePowerShell(l *launch, call invocation) error {
	l.args = []string{l.path, "-NoLogo", "-NoProfile"}
	if !call.terminal {
		l.args = append(l.args, "-NonInteractive")
	}
	if isWindowsPowerShell(l.path) { // its own default refuses npm.ps1; this is that of 7
		l.args = append(l.args, "-ExecutionPolicy", "RemoteSigned")
	}
	l.args = append(l.args, "-Command", strings.Join(powerShellWrapper, "; "))
	if len(call.command) <= maxVariable {
		l.env = l.env.with("SHELLPROXY_COMMAND=" + call.command)
		return nil
	}
	path, err := call.writeScript(".ps1", call.command)
	l.env = l.env.with("SHELLPROXY_COMMAND_FILE=" + path)
	return err
}

// A distribution is what the registry says of one of WSL's Linux systems.
type distribution struct {
	name      string
	installed bool
}

// findWSL asks the registry and never wsl.exe, which is there even without WSL
// and then waits a minute for a key.
func findWSL(m machine, _ string) (string, error) {
	if !m.windows() {
		return "", errors.New("it runs on Windows only")
	}
	switch d, err := m.distribution(); {
	case err != nil || d.name == "":
		return "", errors.New("WSL has no default distribution")
	case !d.installed:
		return "", fmt.Errorf("WSL's default distribution, %s, is not fully installed", d.name)
	case strings.HasPrefix(folded(d.name), "docker-desktop"):
		return "", fmt.Errorf("WSL's default distribution, %s, has no bash", d.name)
	}
	return m.firstProgram(append(m.onPath("wsl"), m.system32("wsl.exe")), "wsl.exe is not on PATH or in System32")
}

// isLinuxPath reports whether a working directory names a place inside WSL, not one on Windows.
func isLinuxPath(path string) bool {
	fromHome := path == "~" || strings.HasPrefix(path, "~/")
	fromRoot := strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") // two slashes begin a UNC path
	return fromHome || fromRoot
}

// wslWrapper is a bash script that runs the command on the Linux side, which Windows cannot reach into.
//
// It changes directory itself, because WSL runs a command in the Linux home when
// it cannot translate the directory that it was started in.
//
// It adds the usual folders to PATH, ahead of Windows' own, since WSL starts it with a
// fixed PATH. It also applies the caller's variables that WSL overwrites: see wslOwnVariables.
//
// Its stdin is a lifeline: when that closes, because we stop the command or have
// died, it ends the command's processes. So the command's own input must come
// inside it, as the lines that frameInput makes. They wait in a file, so that a
// command that reads nothing cannot hide the lifeline's end.
//
// WSL's output pipes belong to root, so a command could not open /dev/stderr. It gets
// pipes of its own, which cat copies. WSL closes its pipes when the wrapper exits, so
// the wrapper first waits until each cat has ended or is idle. If that takes long, it
// suspends any children that the command left, since they might write for ever.
//
// It reports to us on stderr: see wslReports.
//
// It has no double quote or backslash, which argument quoting could damage.
// Instead, with IFS empty and globbing off, a bare $name is one literal word.
const wslWrapper = `IFS=; set -f
tag=$1 system=$2 given=$3 input=$4 outputs=$5 command=$6 wrapper=$$ dir=$3
printf %s ` + reportPrefix + `${tag}S >&2
[[ $outputs == joined ]] && exec 2>&1
[[ $dir == '~'* ]] && dir=$HOME${dir:1}
[[ $system == linux ]] || dir=$(wslpath -u $given 2>/dev/null) || dir=
[[ $dir ]] && cd -- $dir 2>/dev/null || {
  printf 'shellproxy: WSL cannot work in %s, so nothing was run; ` +
	`give a cwd that exists and is mounted there, or set shell to cmd' $given; echo; exit 125; } >&2
linux=${PATH%%:/mnt/*}; windows=${PATH:${#linux}}
for folder in ` + usualFolders + `; do
  [[ -d $folder && :$linux: != *:$folder:* ]] && linux+=:$folder
done
PATH=$linux$windows
exec 3<&0 4>/dev/null 5</dev/null </dev/null
if [[ $input == input ]]; then
  spool=$(mktemp) && exec 4>$spool 5<$spool && rm $spool || exit 125
  exec < <(exec 2>/dev/null 3<&-
    line=
    while [[ $line != . ]] && kill -0 $wrapper; do
      if read -r -u 5 part; then line+=$part; [[ $line == . ]] || { printf %b ${line:1}; line=; }
      else line+=$part; sleep 0.05; fi
    done)
fi
exec 7> >(exec cat 3<&-); copier[7]=$!
if [[ $outputs == joined ]]; then exec 8>&7; else exec 8> >(exec cat >&2 3<&- 7>&-); fi; copier[8]=$!
(trap - INT QUIT; setsid=$(type -P setsid)
  for name in ${!` + wslEntryPrefix + `@}; do
    entry=${!name}; unset $name; if [[ $entry == *=* ]]; then export $entry; else unset $entry; fi
  done
  export $tag=1; exec $setsid $BASH --norc --noprofile -c -- $command bash) <&0 >&7 2>&8 3<&- 4>&- 5<&- 7>&- 8>&- &
shell=$!
exec 6>&2 7</dev/fd/7 8</dev/fd/8 </dev/null >/dev/null 2>&1
(trap '' HUP; cat <&3 >&4; trap '' TERM
  for signal in TERM KILL; do
    kill -$signal -- -$shell
    (set +f; grep -lsz ^$tag= /proc/[0-9]*/environ) | cut -d/ -f3 | xargs -r kill -$signal
    [[ $signal == TERM ]] && sleep 1
  done) 6>&- &
watcher=$!
wait $shell; code=$? waits=0
for fd in 7 8; do
  pid=${copier[fd]}
  while kill -0 $pid && { read -t 0 -u $fd || grep -qs -e State:.R -e pipe_write /proc/$pid/status /proc/$pid/wchan; }; do
    ((++waits == 20)) && kill -STOP -- -$shell
    sleep 0.01
  done
done
((waits < 20)) || kill -CONT -- -$shell
kill $watcher
kill -0 -- -$shell && printf %s ` + reportPrefix + `${tag}C >&6
exit $code`

// wslOwnVariables are set by WSL after it has applied WSLENV. So a caller's entry for one
// of them crosses as the value of a variable whose name starts with wslEntryPrefix.
var wslOwnVariables = []string{"HOME", "USER", "LOGNAME", "SHELL", "LANG", "PATH"}

const wslEntryPrefix = "SHELLPROXY_ENTRY_"

// reportPrefix begins a report of wslWrapper's. The command's tag follows, and then one letter.
const reportPrefix = "␞"

// wslReports takes the reports of wslWrapper out of a command's stderr.
type wslReports struct {
	prefix    []byte // reportPrefix and the tag
	partial   []byte // the end of stderr so far, if that may begin a report
	started   bool   // S: WSL has started the wrapper
	leftChild bool   // C: the shell has exited, and a process of its group is left
}

// filter returns the next bytes of stderr, less any reports.
func (g *wslReports) filter(data []byte) (kept []byte) {
	data = append(g.partial, data...)
	for {
		before, after, found := bytes.Cut(data, g.prefix)
		if !found || len(after) == 0 {
			break
		}
		switch after[0] {
		case 'S':
			g.started = true
		case 'C':
			g.leftChild = true
		}
		kept = append(kept, before...)
		data = after[1:]
	}
	n := min(len(data), len(g.prefix))
	for !bytes.HasSuffix(data, g.prefix[:n]) {
		n--
	}
	g.partial = slices.Clone(data[len(data)-n:])
	return append(kept, data[:len(data)-n]...)
}

// The last line of a command's input on a lifeline.
const endOfInput = ".\n"

// frameInput returns data as one line for printf %b.
func frameInput(data []byte) []byte {
	line := []byte{'+'}
	for _, b := range data {
		if b < ' ' || b >= deleteByte || b == '\\' {
			line = fmt.Appendf(line, `\x%02x`, b)
		} else {
			line = append(line, b)
		}
	}
	return append(line, '\n')
}

// maxWSLCommand is the longest command that is passed to wsl.exe. Quoting can
// double it, and a Windows command line has 32,767 characters.
const maxWSLCommand = 14 << 10

// prepareWSL starts bash in WSL's default distribution, on wslWrapper. The command
// reaches the wrapper as an argument, or in a file if it is longer than
// maxWSLCommand. A pseudo-terminal is refused.
func prepareWSL(l *launch, call invocation) error {
	if call.terminal { // the wrapper needs stdin for its lifeline
		return errors.New("pty does not work with the shell wsl; " +
			"set shell to cmd or pwsh, or run the command without pty")
	}
	system := "linux"
	dir := call.dir
	if !isLinuxPath(dir) {
		absolute, err := filepath.Abs(l.dir)
		if err != nil {
			return fmt.Errorf("cannot tell the working directory: %w; give a cwd", err)
		}
		system = "windows"
		dir = absolute
	}
	input := "none"
	if call.hasInput {
		input = "input"
	}
	outputs := "apart"
	if call.joined { // WSL relays the two streams side by side, so they are joined before that
		outputs = "joined"
	}
	env := l.env
	var crossing []string // a variable reaches Linux only if WSLENV names it
	gitConfig := slices.DeleteFunc(env.list(), func(entry string) bool { return !isGitConfigEntry(entry) })
	for _, entry := range slices.Concat(unattended, gitConfig, []string{editorVariable + "="}, call.env) {
		name, _, isSet := strings.Cut(entry, "=")
		if slices.Contains(wslOwnVariables, name) {
			env = env.with(wslEntryPrefix + name + "=" + entry)
			crossing = append(crossing, wslEntryPrefix+name+"/u")
		} else if isSet {
			crossing = append(crossing, name+"/u")
		}
	}
	command := call.command
	if len(command) > maxWSLCommand {
		path, err := call.writeScript(".sh", command)
		if err != nil {
			return err
		}
		env = env.with("SHELLPROXY_COMMAND_FILE=" + path)
		crossing = append(crossing, "SHELLPROXY_COMMAND_FILE/up")
		command = `. "$SHELLPROXY_COMMAND_FILE"`
	}
	if have := strings.Trim(env.get("WSLENV"), ":"); have != "" {
		crossing = slices.Insert(crossing, 0, have)
	}
	l.env = env.with("WSLENV="+strings.Join(crossing, ":"), "WSL_DISABLE_WARNINGS=1")
	// Without --exec, the user's login shell would expand the text first.
	l.args = []string{
		l.path, "--exec", "bash", "--norc", "--noprofile", "-c", wslWrapper,
		"shellproxy", call.tag, system, dir, input, outputs, command, // the wrapper's $0 to $6
	}
	l.wsl = &wslReports{prefix: []byte(reportPrefix + call.tag)}
	return nil
}
