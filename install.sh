#!/bin/sh
# Installs shellproxy on Linux or macOS, without root.
#
#   SHELLPROXY_RELEASE_URL   a URL or a folder that has the binaries and SHA256SUMS
#   SHELLPROXY_INSTALL_DIR   where to put it; by default ~/.local/bin
#
# With no SHELLPROXY_RELEASE_URL it comes from a release beside this script, else from
# the address that make dist wrote in, else it is built from the source beside this script.
set -eu

default_release='' # written in by make dist

fail() {
	printf 'shellproxy was not installed: %s\n' "$1" >&2
	exit 1
}

have() {
	command -v "$1" >/dev/null 2>&1
}

# absolute prints a path in full, with a leading ~ as the home folder.
absolute() {
	case $1 in
	/*) printf '%s\n' "$1" ;;
	\~ | \~/*) printf '%s\n' "${HOME:?is not set; set it, or SHELLPROXY_INSTALL_DIR}${1#?}" ;;
	*) printf '%s\n' "$PWD/$1" ;;
	esac
}

binary_name() {
	platform="$(uname -s) $(uname -m)"
	case $platform in
	'Linux x86_64') echo shellproxy-linux-amd64 ;;
	'Linux aarch64' | 'Linux arm64') echo shellproxy-linux-arm64 ;;
	'Darwin x86_64') echo shellproxy-darwin-amd64 ;;
	'Darwin arm64') echo shellproxy-darwin-arm64 ;;
	MINGW* | MSYS* | CYGWIN*) fail "this is Windows ($platform); run install.ps1 in PowerShell" ;;
	*) fail "there is no binary for $platform, only for Linux, macOS and Windows on amd64 and arm64" ;;
	esac
}

# fetch copies a file of the release into the work folder.
fetch() {
	from=${release%/}/$1
	case $release in
	*://*)
		if have curl; then
			curl -fsSL --globoff --connect-timeout 30 --speed-time 60 -o "$work/$1" -- "$from"
		elif have wget; then
			# No -T for a timeout: it crashes Debian's BusyBox wget.
			wget -q -O "$work/$1" -- "$from"
		else
			fail "neither curl nor wget is installed; download the release, and set SHELLPROXY_RELEASE_URL to its folder"
		fi
		;;
	*) cat "$(absolute "$from")" >"$work/$1" ;;
	esac || fail "cannot get $from; check SHELLPROXY_RELEASE_URL, which names the URL or folder that has this file"
}

checksum() {
	if have sha256sum; then
		sha256sum
	elif have shasum; then
		shasum -a 256
	else
		fail "the checksum cannot be verified without sha256sum or shasum; install one"
	fi
}

download() {
	name=$(binary_name)
	fetch "$name"
	fetch SHA256SUMS
	sum=$(checksum <"$work/$name")
	grep -Eq " \\*?${name}[[:space:]]*\$" "$work/SHA256SUMS" || fail "SHA256SUMS has no checksum for $name; get the release again"
	grep -Eiq "${sum%% *} +\\*?${name}[[:space:]]*\$" "$work/SHA256SUMS" || fail "$name does not match its checksum, so it is damaged; get it again"
	mv "$work/$name" "$work/shellproxy"
}

build() (
	have go || fail "building from source needs Go 1.24 or later; install it, or set SHELLPROXY_RELEASE_URL to a release's URL or folder"
	cd "$source"
	version=$(cat VERSION 2>/dev/null || git describe --tags --always --dirty 2>/dev/null || :)
	CGO_ENABLED=0 GOOS='' GOARCH='' go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$version" -o "$work/shellproxy" . ||
		fail "go build failed in $source; its own message is above"
)

main() {
	source=$(dirname "$(absolute "$0")")
	# A script that comes through a pipe has nothing beside it.
	if [ -f "$0" ] && [ -f "$source/SHA256SUMS" ] && [ -f "$source/$(binary_name 2>/dev/null)" ]; then
		default_release=$source
	fi
	release=${SHELLPROXY_RELEASE_URL:-$default_release}
	[ -n "$release" ] || grep -qs '^module shellproxy' "$source/go.mod" ||
		fail "there is nothing to install from; set SHELLPROXY_RELEASE_URL to a release's URL or folder, or run the install.sh in the source"

	dir=$(absolute "${SHELLPROXY_INSTALL_DIR:-"~"/.local/bin}")
	target=${dir%/}/shellproxy
	[ ! -d "$target" ] || fail "$target is a folder; move it, or set SHELLPROXY_INSTALL_DIR to another"
	# The new copy is made beside the old, so that one rename replaces it, even while it runs.
	{ mkdir -p "$dir" && work=$(mktemp -d "$dir/.shellproxy.XXXXXX"); } ||
		fail "cannot write in $dir; set SHELLPROXY_INSTALL_DIR to a folder of your own"
	trap 'rm -rf "$work"' EXIT
	trap 'exit 1' HUP INT TERM
	if [ -n "$release" ]; then
		download
	else
		build
	fi
	{ chmod 755 "$work/shellproxy" && mv -f "$work/shellproxy" "$target"; } || fail "cannot replace $target"

	printf 'Installed %s\n' "$target"
	case :${PATH:-}: in
	*:"${dir%/}":* | *:"${dir%/}"/:*) ;;
	*)
		quoted=$(printf '%s' "${dir%/}" | sed 's/["$`\\]/\\&/g')
		printf '%s\n' "That folder is not on PATH. Run this, and add it to your shell's start-up file:" "  export PATH=\"$quoted:\$PATH\""
		;;
	esac
}

# Nothing runs until the whole script has arrived.
main </dev/null
