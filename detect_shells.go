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

// This file finds cmd, PowerShell and WSL, and builds their command lines. None of them accepts a
// command as simply as bash -c does. The code is portable, so that it can be tested on any system.

const (
	// maxCmdLine is the maximum number of characters in one line for cmd.
	maxCmdLine = 8191
	// utf8Page is the number of Windows' UTF-8 code page.
	utf8Page = 65001
)

// findCmd finds the cmd.exe that comes with Windows.
func findCmd(m machine, _ string) (string, error) {
	if !m.windows() {
		return "", errors.New("it runs on Windows only")
	}
	// COMSPEC is not used, because it may name another interpreter.
	return m.firstProgram([]string{m.system32("cmd.exe")}, "it is not in System32")
}

// An oemPage is the OEM code page: the encoding that Windows console programs use by default.
type oemPage struct {
	number int
	encode func(text string) (encoded string, ok bool) // ok is false if the code page lacks a character
}

// prepareCmd builds a command line with two nested cmd processes. The code page must be set before
// the cmd that runs the command starts, so the outer cmd sets it. The outer cmd expands the
// variable that holds the command only after it has parsed its own line, so it interprets no part
// of the command.
//
// The code page is UTF-8, unless the command names a batch file that is not UTF-8. cmd reads a
// batch file in the console's code page, so UTF-8 would garble that file, and the OEM code page is
// used instead.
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
	// Without <nul, chcp would consume the command's input.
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
	// Several lines need a batch file, because cmd /c would run only the first line and report success.
	// So does a line that is too long together with the outer command.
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

// namesLegacyBatchFile reports whether any word of the command names a batch file that is not
// UTF-8. The word may omit the extension. A relative name is resolved against dir.
func namesLegacyBatchFile(command, dir string) bool {
	for _, word := range cmdWordPattern().FindAllString(command, -1) {
		word = strings.Trim(word, `"`)
		if !filepath.IsAbs(word) {
			word = filepath.Join(dir, word)
		}
		if strings.HasPrefix(word, `\\`) { // reading a network path could be slow
			continue
		}
		for _, path := range []string{word, word + ".bat", word + ".cmd"} {
			if !endsWith([]byte(normalize(path)), ".bat", ".cmd") {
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

// findPowerShell finds pwsh. On Windows it falls back to Windows PowerShell.
func findPowerShell(m machine, _ string) (string, error) {
	paths := m.onPath("pwsh")
	if m.windows() {
		paths = append(paths, filepath.Join(m.get("PROGRAMFILES"), "PowerShell", "7", "pwsh.exe"))
		paths = append(paths, m.onPath("powershell")...)
		paths = append(paths, m.system32(filepath.Join("WindowsPowerShell", "v1.0", "powershell.exe")))
	}
	return m.firstProgram(paths, "it is not on PATH")
}

// isWindowsPowerShell reports whether path names Windows PowerShell 5.1, which comes with Windows.
func isWindowsPowerShell(path string) bool {
	return strings.EqualFold(filepath.Base(path), "powershell.exe")
}

// maxVariable is the length of the longest command that is passed in an environment variable.
// Windows limits a single variable to 32,767 characters.
const maxVariable = 16 << 10

// layoutWidth is the width, in columns, at which PowerShell formats objects. It is large because a
// table drops the columns that do not fit.
const layoutWidth = "4096"

// powerShellWrapper lists the statements of a script that runs the caller's command. It is needed
// because each of PowerShell's own ways to accept a command loses exit codes, loses syntax errors,
// or writes errors as XML.
//
// The script is ASCII and has no double quotes, so that argument quoting cannot damage it. It is
// joined into one line, because error messages would otherwise quote it. It runs on PowerShell 5.1
// and 7.
var powerShellWrapper = []string{
	// Turn off progress displays and the shortening of lists. Make PowerShell 5.1 read files
	// as UTF-8, and not in the ANSI code page.
	`$ProgressPreference = 'SilentlyContinue'`,
	`$FormatEnumerationLimit = -1`,
	`$PSDefaultParameterValues['Out-String:Width'] = ` + layoutWidth,
	`if ($PSVersionTable.PSVersion.Major -lt 6) { $PSDefaultParameterValues['Get-Content:Encoding'] = 'UTF8' }`,

	`$_spText = if ($env:SHELLPROXY_COMMAND_FILE) ` +
		`{ Get-Content -Raw -LiteralPath $env:SHELLPROXY_COMMAND_FILE } else { $env:SHELLPROXY_COMMAND }`,
	`$env:SHELLPROXY_COMMAND = $env:SHELLPROXY_COMMAND_FILE = $null`,
	`$LASTEXITCODE = $_spSucceeded = $null`, // in strict mode, reading an unset variable is an error

	// With 2>&1, PowerShell 5.1 turns each line of a program's stderr into an error, even if the
	// program succeeds.
	`$_spIsStderr = { $args[0] -is [Management.Automation.ErrorRecord] -and ` +
		`$args[0].FullyQualifiedErrorId -like 'NativeCommandError*' }`,
	`$_spStatus = { if ($_spSucceeded -or ($LASTEXITCODE -eq 0 -and $Error.Count -and (& $_spIsStderr $Error[0]))) ` +
		`{ 0 } elseif ($LASTEXITCODE) { $LASTEXITCODE } else { 1 } }`,

	// Under AppLocker, most of the statements below are forbidden, so the command runs through
	// Invoke-Expression. If the command returns early, the line that is appended to it does not
	// run, and $_spSucceeded stays null.
	`if ($ExecutionContext.SessionState.LanguageMode -ne 'FullLanguage') { ` +
		`Invoke-Expression ($_spText + [char]10 + [char]10 + '$_spSucceeded = $?') | Out-Default; $_spRan = $?; ` +
		`if ($null -eq $_spSucceeded) { $_spSucceeded = $_spRan -and -not $LASTEXITCODE }; exit (& $_spStatus) }`,

	// Make the output plain UTF-8 text.
	`try { $OutputEncoding = [Text.UTF8Encoding]::new($false); ` +
		`[Console]::OutputEncoding = $OutputEncoding } catch { }`,
	`if ($PSStyle) { $PSStyle.OutputRendering = 'PlainText' }`,

	// The command is compiled separately, so that it can begin with param or using.
	`try { $_spCode = [scriptblock]::Create($_spText) } ` +
		`catch { [Console]::Error.WriteLine($_.Exception.GetBaseException().Message); exit 1 }`,

	// $_spLayout formats objects wide enough to keep every column. It is ended when the engine
	// exits, because an exit in the command would otherwise lose an unfinished table. Format-Wide,
	// and every table in PowerShell 5.1, pads its lines to the full width, so long runs of spaces
	// are shortened.
	`$_spLayout = { Out-String -Stream -Width ` + layoutWidth + ` | ` +
		`& { process { [Console]::Out.WriteLine(($_ -replace ' {1000,}', '  ')) } } }.GetSteppablePipeline()`,
	`$_spLayout.Begin($true)`,
	// On a terminal, a handler for the exit event makes Ctrl-C hang, so there $_spLayout is ended
	// by the statements below.
	`$_spPiped = [Console]::IsOutputRedirected`,
	`if ($_spPiped) ` +
		`{ [void](Register-EngineEvent -SourceIdentifier PowerShell.Exiting -Action { $global:_spLayout.End() }) }`,

	// If the last stage of a pipeline is named Out-Default, programs write directly to PowerShell's
	// stdout, with no buffering or decoding. This function has that name, and removes itself before
	// the command runs. In its end block, $? still says whether the last statement succeeded.
	`function Out-Default { begin { Remove-Item Function:\Out-Default } ` +
		`process { if ($_ -is [Management.Automation.ErrorRecord] -and (& $_spIsStderr $_)) ` +
		`{ $_spLayout.Process($_.Exception.Message) } else { $_spLayout.Process($_) } } ` +
		`end { $global:_spSucceeded = $? } }`,
	// In PowerShell 7.3 and later, a clean block runs even after an exit in the command.
	`$_spCleans = -not $_spPiped -and $PSVersionTable.PSVersion -ge [version]'7.3'`,
	`if ($_spCleans) { ${function:Out-Default} = ` +
		`[scriptblock]::Create([string]${function:Out-Default} + ' clean { $_spLayout.End() }') }`,
	`$_spSucceeded = $true`,

	// As with -Command, stdin is left to programs unless the command reads $input.
	`$_spReads = $_spCode.Ast.ProcessBlock -or ` +
		`$_spCode.Ast.Find({ $args[0].VariablePath.UserPath -eq 'input' }, $false)`,
	`$_spLines = { $in = [IO.StreamReader]::new([Console]::OpenStandardInput()); ` +
		`while (-not $in.EndOfStream) { $in.ReadLine() } }`,
	// This statement is not in a try block, because there any error would end the command.
	`if ($_spReads) { & $_spLines | . $_spCode | Out-Default } else { . $_spCode | Out-Default }`,
	`if (-not $_spPiped -and -not $_spCleans) { $_spLayout.End() }`,
	`exit (& $_spStatus)`,
}

// preparePowerShell sets the arguments that make PowerShell run powerShellWrapper. The command is
// passed to the wrapper in an environment variable, or in a file if it is longer than maxVariable.
func preparePowerShell(l *launch, call invocation) error {
	l.args = []string{l.path, "-NoLogo", "-NoProfile"}
	if !call.terminal {
		l.args = append(l.args, "-NonInteractive")
	}
	if isWindowsPowerShell(l.path) { // its default policy refuses to run npm.ps1, so use PowerShell 7's default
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

// A distribution describes a Linux distribution in WSL, as the Windows registry records it.
type distribution struct {
	name      string
	installed bool
}

// findWSL finds wsl.exe, if WSL has a usable default distribution. It reads the registry and never
// runs wsl.exe, which exists even without WSL and then waits a minute for a key press.
func findWSL(m machine, _ string) (string, error) {
	if !m.windows() {
		return "", errors.New("it runs on Windows only")
	}
	switch d, err := m.distribution(); {
	case err != nil || d.name == "":
		return "", errors.New("WSL has no default distribution")
	case !d.installed:
		return "", fmt.Errorf("WSL's default distribution, %s, is not fully installed", d.name)
	case strings.HasPrefix(normalize(d.name), "docker-desktop"):
		return "", fmt.Errorf("WSL's default distribution, %s, has no bash", d.name)
	}
	return m.firstProgram(append(m.onPath("wsl"), m.system32("wsl.exe")), "wsl.exe is not on PATH or in System32")
}

// isLinuxPath reports whether a working directory is a path inside WSL, and not a Windows path.
func isLinuxPath(path string) bool {
	fromHome := path == "~" || strings.HasPrefix(path, "~/")
	fromRoot := strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") // two slashes begin a UNC path
	return fromHome || fromRoot
}

// wslWrapper is a bash script that runs the command inside WSL, where a Windows process cannot
// control it.
//
// The wrapper changes directory itself, because WSL runs a command in the Linux home directory when
// it cannot translate the Windows working directory.
//
// WSL starts the wrapper with a fixed PATH, so the wrapper adds usualFolders, before the Windows
// folders. It also applies the caller's values of the variables that WSL overwrites: see
// wslOwnVariables.
//
// The wrapper's stdin is called the lifeline. It closes when shellproxy stops the command or dies,
// and the wrapper then ends the command's processes. The command's own input must therefore travel
// over the lifeline, as the lines that frameInput makes. The wrapper buffers those lines in a file,
// so that it sees the lifeline close even if the command reads nothing.
//
// WSL's output pipes belong to root, so a command could not open /dev/stderr. The command therefore
// gets its own pipes, and a cat process copies each of them. WSL closes its pipes when the wrapper
// exits, so the wrapper first waits until each cat has ended or is idle. If the wait is long, the
// wrapper suspends any child processes that the command left behind, because they might write
// forever.
//
// The wrapper reports its state to shellproxy on stderr: see wslReports.
//
// The script has no double quote or backslash, which argument quoting could damage. Instead, IFS is
// empty and globbing is off, so that an unquoted $name is one literal word.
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

// wslOwnVariables lists the variables that WSL overwrites after it has applied WSLENV. A caller's
// entry for such a variable is therefore passed as the value of another variable, whose name starts
// with wslEntryPrefix: SHELLPROXY_ENTRY_HOME=HOME=/h.
var wslOwnVariables = []string{"HOME", "USER", "LOGNAME", "SHELL", "LANG", "PATH"}

const wslEntryPrefix = "SHELLPROXY_ENTRY_"

// reportPrefix begins each report from wslWrapper. It is followed by the command's tag and one
// letter.
const reportPrefix = "␞"

// wslReports removes the reports of wslWrapper from a command's stderr, and records what they say.
type wslReports struct {
	prefix           []byte // reportPrefix and the tag
	partial          []byte // the last bytes of stderr, held back because they may begin a report
	started          bool   // report S: WSL has started the wrapper
	hasLeftoverChild bool   // report C: the shell has exited, and a process in its group is still running
}

// filter takes the next bytes of stderr, and returns them without any reports.
func (r *wslReports) filter(data []byte) (kept []byte) {
	data = append(r.partial, data...)
	for {
		before, after, found := bytes.Cut(data, r.prefix)
		if !found || len(after) == 0 {
			break
		}
		switch after[0] {
		case 'S':
			r.started = true
		case 'C':
			r.hasLeftoverChild = true
		}
		kept = append(kept, before...)
		data = after[1:]
	}
	// Hold back the longest suffix of data that could be the start of a report.
	n := min(len(data), len(r.prefix))
	for !bytes.HasSuffix(data, r.prefix[:n]) {
		n--
	}
	r.partial = slices.Clone(data[len(data)-n:])
	return append(kept, data[:len(data)-n]...)
}

// endOfInput is the line that marks the end of the command's input on the lifeline (see
// wslWrapper).
const endOfInput = ".\n"

// frameInput encodes data as one line for the lifeline: a plus sign, and then data with the escapes
// that printf %b decodes.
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

// maxWSLCommand is the length of the longest command that is passed as an argument to wsl.exe.
// Quoting can double the length, and a Windows command line is limited to 32,767 characters.
const maxWSLCommand = 14 << 10

// prepareWSL sets the arguments that make bash run wslWrapper in WSL's default distribution. The
// command is passed to the wrapper as an argument, or in a file if it is longer than maxWSLCommand.
// A request for a pseudo-terminal is an error.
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
	if call.joined { // WSL relays the two streams independently, so the wrapper must join them first
		outputs = "joined"
	}
	env := l.env
	var forwarded []string // the entries of WSLENV; a variable reaches Linux only if WSLENV names it
	gitConfig := slices.DeleteFunc(env.list(), func(entry string) bool { return !isGitConfigEntry(entry) })
	for _, entry := range slices.Concat(unattended, gitConfig, []string{editorVariable + "="}, call.env) {
		name, _, isSet := strings.Cut(entry, "=")
		if slices.Contains(wslOwnVariables, name) {
			env = env.with(wslEntryPrefix + name + "=" + entry)
			forwarded = append(forwarded, wslEntryPrefix+name+"/u")
		} else if isSet {
			forwarded = append(forwarded, name+"/u")
		}
	}
	command := call.command
	if len(command) > maxWSLCommand {
		path, err := call.writeScript(".sh", command)
		if err != nil {
			return err
		}
		env = env.with("SHELLPROXY_COMMAND_FILE=" + path)
		forwarded = append(forwarded, "SHELLPROXY_COMMAND_FILE/up")
		command = `. "$SHELLPROXY_COMMAND_FILE"`
	}
	if existing := strings.Trim(env.get("WSLENV"), ":"); existing != "" {
		forwarded = slices.Insert(forwarded, 0, existing)
	}
	l.env = env.with("WSLENV="+strings.Join(forwarded, ":"), "WSL_DISABLE_WARNINGS=1")
	// Without --exec, the user's login shell would expand the arguments first.
	l.args = []string{
		l.path, "--exec", "bash", "--norc", "--noprofile", "-c", wslWrapper,
		"shellproxy", call.tag, system, dir, input, outputs, command, // the wrapper's $0 to $6
	}
	l.wsl = &wslReports{prefix: []byte(reportPrefix + call.tag)}
	return nil
}
