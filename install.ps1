# Installs shellproxy, without administrator rights. For PowerShell 5.1 and 7.
#
#   SHELLPROXY_RELEASE_URL   a URL or a folder that has the binaries and SHA256SUMS
#   SHELLPROXY_INSTALL_DIR   where to put it; by default %LOCALAPPDATA%\Programs\shellproxy
#
# With no SHELLPROXY_RELEASE_URL it comes from a release beside this script, else from
# the address that make dist wrote in, else it is built from the source beside this script.
#
# Under `irm URL | iex` this runs in the user's own session. So it is one block,
# which leaves no variable behind, and it fails by throw: exit would close the window.
& {
    $defaultRelease = '' # written in by make dist

    $ErrorActionPreference = 'Stop'
    $windows = $env:PROCESSOR_ARCHITECTURE -or -not ($IsLinux -or $IsMacOS)
    $suffix = if ($windows) { '.exe' } else { '' }

    function Get-FullPath($path) {
        $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($path)
    }

    function Get-BinaryName {
        $system = if ($windows) { 'windows' } elseif ($IsMacOS) { 'darwin' } else { 'linux' }
        # A 32-bit PowerShell has the machine's own processor in the first.
        $processor = $env:PROCESSOR_ARCHITEW6432
        if (-not $processor) { $processor = $env:PROCESSOR_ARCHITECTURE }
        if (-not $processor) { $processor = "$([Runtime.InteropServices.RuntimeInformation]::OSArchitecture)" }
        $architecture = @{ AMD64 = 'amd64'; X64 = 'amd64'; ARM64 = 'arm64' }[$processor]
        if (-not $architecture) { throw "there is no binary for $system on $processor, only on amd64 and arm64" }
        "shellproxy-$system-$architecture$suffix"
    }

    function Read-ReleaseFile($release, $name) {
        $from = $release.TrimEnd('/', '\') + '/' + $name
        try {
            if ($from -notmatch '://') { return , [IO.File]::ReadAllBytes((Get-FullPath $from)) }
            if ([int][Net.ServicePointManager]::SecurityProtocol) { # not left to the system, so perhaps too old
                [Net.ServicePointManager]::SecurityProtocol = [Net.ServicePointManager]::SecurityProtocol -bor [Net.SecurityProtocolType]::Tls12
            }
            , [Net.WebClient]::new().DownloadData($from)
        } catch {
            throw "cannot get $from ($($_.Exception.GetBaseException().Message)); check SHELLPROXY_RELEASE_URL, which names the URL or folder that has this file"
        }
    }

    function Save-Release($release, $draft) {
        $name = Get-BinaryName
        $binary = Read-ReleaseFile $release $name
        $sums = [Text.Encoding]::UTF8.GetString((Read-ReleaseFile $release 'SHA256SUMS'))
        if ($sums -notmatch "(?m)([0-9a-f]{64}) +\*?$([regex]::Escape($name))\s*$") { throw "SHA256SUMS has no checksum for $name; get the release again" }
        $sum = [BitConverter]::ToString([Security.Cryptography.SHA256]::Create().ComputeHash($binary)).Replace('-', '')
        if ($sum -ne $Matches[1]) { throw "$name does not match its checksum, so it is damaged; get it again" }
        [IO.File]::WriteAllBytes($draft, $binary)
    }

    function Save-Build($source, $draft) {
        if (-not (Get-Command go -ErrorAction Ignore)) { throw "building from source needs Go 1.24 or later; install it, or set SHELLPROXY_RELEASE_URL to a release's URL or folder" }
        $version = Get-Content -LiteralPath (Join-Path $source 'VERSION') -ErrorAction Ignore
        go build -C $source -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$version" -o $draft .
        if ($LASTEXITCODE) { throw "go build failed in $source; its own message is above" }
    }

    # Windows lets a running program be renamed, but not replaced or removed.
    function Move-IntoPlace($draft, $target) {
        $old = "$target.old-$([guid]::NewGuid().ToString('N'))"
        if ([IO.File]::Exists($target)) { [IO.File]::Move($target, $old) }
        try {
            [IO.File]::Move($draft, $target)
        } catch {
            if ([IO.File]::Exists($old)) { [IO.File]::Move($old, $target) }
            throw "cannot replace $target ($($_.Exception.GetBaseException().Message))"
        }
        foreach ($file in [IO.Directory]::GetFiles([IO.Path]::GetDirectoryName($target), "shellproxy$suffix.old-*")) {
            try { [IO.File]::Delete($file) } catch { } # it still runs; the next upgrade removes it
        }
    }

    $draft = $null
    try {
        if ($PSScriptRoot -and [IO.File]::Exists("$PSScriptRoot/SHA256SUMS") -and [IO.File]::Exists("$PSScriptRoot/$(Get-BinaryName)")) {
            $defaultRelease = $PSScriptRoot
        }
        $release = if ($env:SHELLPROXY_RELEASE_URL) { $env:SHELLPROXY_RELEASE_URL } else { $defaultRelease }
        $source = if ($PSScriptRoot) { $PSScriptRoot } else { Get-FullPath '.' }
        if (-not $release -and (Get-Content -LiteralPath (Join-Path $source 'go.mod') -ErrorAction Ignore) -notcontains 'module shellproxy') {
            throw "there is nothing to install from; set SHELLPROXY_RELEASE_URL to a release's URL or folder, or run the install.ps1 in the source"
        }
        $dir = $env:SHELLPROXY_INSTALL_DIR
        if (-not $dir) { $dir = if ($env:LOCALAPPDATA) { "$env:LOCALAPPDATA/Programs/shellproxy" } else { '~/.local/bin' } }
        $dir = Get-FullPath $dir
        $target = [IO.Path]::Combine($dir, "shellproxy$suffix")
        try {
            [void][IO.Directory]::CreateDirectory($dir)
            $draft = "$target.new-$PID"
            [IO.File]::WriteAllText($draft, '')
        } catch {
            throw "cannot write in $dir ($($_.Exception.GetBaseException().Message)); set SHELLPROXY_INSTALL_DIR to a folder of your own"
        }
        if ($release) { Save-Release $release $draft } else { Save-Build $source $draft }
        if (-not $windows) { chmod 755 $draft }
        Move-IntoPlace $draft $target
    } catch {
        throw "shellproxy was not installed: $($_.Exception.GetBaseException().Message)"
    } finally {
        if ([IO.File]::Exists($draft)) { [IO.File]::Delete($draft) }
    }

    Write-Host "Installed $target"
    if ("$env:PATH".Split([IO.Path]::PathSeparator).TrimEnd('/', '\') -notcontains $dir.TrimEnd('/', '\')) {
        $quoted = [Management.Automation.Language.CodeGeneration]::EscapeSingleQuotedStringContent([IO.Path]::PathSeparator + $dir)
        Write-Host "That folder is not on PATH. Add it to your account's environment variables, and for this window run:"
        Write-Host "  `$env:PATH += '$quoted'"
    }
}
