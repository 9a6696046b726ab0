package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// This file finds cmd and PowerShell, and builds their command lines. Neither accepts a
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
