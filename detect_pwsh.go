package main

import (
	"path/filepath"
	"strings"
)

func findPowerShell(m machine) (string, error) {
	paths := m.onPath("pwsh")
	if m.windows() {
		paths = append(paths, filepath.Join(m.get("PROGRAMFILES"), "PowerShell", "7", "pwsh.exe"))
		paths = append(paths, m.onPath("powershell")...)
		paths = append(paths, m.system32(filepath.Join("WindowsPowerShell", "v1.0", "powershell.exe")))
	}
	return m.firstProgram(paths, "it is not on PATH")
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
	// Plain UTF-8 text, with no progress displays and no shortened lists.
	`try { $OutputEncoding = [Text.UTF8Encoding]::new($false); [Console]::OutputEncoding = $OutputEncoding } catch { }`,
	`if ($PSStyle) { $PSStyle.OutputRendering = 'PlainText' }`,
	`$ProgressPreference = 'SilentlyContinue'`,
	`$FormatEnumerationLimit = -1`,
	`$PSDefaultParameterValues['Out-String:Width'] = ` + layoutWidth,

	// The text is compiled by itself, so that param and using can come first.
	`$_spText = if ($env:SHELLPROXY_COMMAND_FILE) { [IO.File]::ReadAllText($env:SHELLPROXY_COMMAND_FILE) } else { $env:SHELLPROXY_COMMAND }`,
	`$env:SHELLPROXY_COMMAND = $env:SHELLPROXY_COMMAND_FILE = $null`,
	`try { $_spCode = [scriptblock]::Create($_spText) } catch { [Console]::Error.WriteLine($_.Exception.GetBaseException().Message); exit 1 }`,

	// Objects are laid out wide enough to keep every column. The layout is ended
	// as the engine exits, since an exit in the text would lose a table under way.
	// Format-Wide, and any table in 5.1, pads its lines to that whole width.
	`$_spLayout = { Out-String -Stream -Width ` + layoutWidth + ` | & { process { [Console]::Out.WriteLine(($_ -replace ' {1000,}', '  ')) } } }.GetSteppablePipeline()`,
	`$_spLayout.Begin($true)`,
	`[void](Register-EngineEvent -SourceIdentifier PowerShell.Exiting -Action { $global:_spLayout.End() })`,

	// Under this name a stage leaves programs their own stdout, unbuffered and
	// undecoded. It gives the name back before the text runs. Its end is the last
	// moment at which $? tells how the text's last statement went.
	`function Out-Default { begin { Remove-Item Function:\Out-Default } process { $_spLayout.Process($_) } end { $global:_spSucceeded = $? } }`,
	`$_spSucceeded = $true`,
	`$LASTEXITCODE = $null`, // strict mode refuses to read what was never set

	// As with -Command, stdin is left to programs unless the text reads $input.
	`$_spReads = $_spCode.Ast.ProcessBlock -or $_spCode.Ast.Find({ $args[0].VariablePath.UserPath -eq 'input' }, $false)`,
	`$_spLines = { $in = [IO.StreamReader]::new([Console]::OpenStandardInput()); while (-not $in.EndOfStream) { $in.ReadLine() } }`,
	`if ($_spReads) { & $_spLines | . $_spCode | Out-Default } else { . $_spCode | Out-Default }`,
	`exit $(if ($_spSucceeded) { 0 } elseif ($LASTEXITCODE) { $LASTEXITCODE } else { 1 })`,
}

func preparePowerShell(l *launch, call invocation) error {
	l.args = []string{l.path, "-NoLogo", "-NoProfile", "-NonInteractive", "-Command", strings.Join(powerShellWrapper, "; ")}
	if len(call.command) <= maxVariable {
		l.env = l.env.with("SHELLPROXY_COMMAND=" + call.command)
		return nil
	}
	path, err := call.script(".ps1", call.command)
	l.env = l.env.with("SHELLPROXY_COMMAND_FILE=" + path)
	return err
}
