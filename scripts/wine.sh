#!/bin/sh
# Runs the Windows build's tests under Wine, as on a Chinese Windows (code page
# 936). Arguments go to go test. On Debian it needs the packages wine, wine64
# and binutils-mingw-w64-x86-64.
#
# With --programs first, it also installs real Windows programs, with micromamba,
# and runs the tests that need them.
set -eu
for program in wine x86_64-w64-mingw32-ld; do
	command -v "$program" >/dev/null || {
		echo "$program is not installed; on Debian: apt-get install wine wine64 binutils-mingw-w64-x86-64" >&2
		exit 1
	}
done
dir=${XDG_CACHE_HOME:-$HOME/.cache}/shellproxy-test-wine
export WINEPREFIX="$dir/prefix" WINEDLLOVERRIDES="mscoree=;mshtml=" WINEDEBUG=-all LOCPATH="$dir/locale"

# Wine takes the code page from the locale's name, and needs a locale of that name to exist.
mkdir -p "$LOCPATH"
ln -sfn /usr/lib/locale/C.utf8 "$LOCPATH/zh_CN.UTF-8"

# Go's runtime needs ProcessPrng, which Wine 8 has only under an older name.
[ -d "$WINEPREFIX" ] || wine wineboot --init >/dev/null 2>&1
dll=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
if [ ! -f "$dll" ]; then
	printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$dir/prng.def"
	x86_64-w64-mingw32-ld --shared -e 0 -o "$dll" "$dir/prng.def"
fi

if [ "${1:-}" = --programs ]; then
	shift
	programs=$dir/programs
	[ -f "$programs/python.exe" ] ||
		micromamba create --quiet --yes --prefix "$programs" --platform win-64 --channel conda-forge powershell python nodejs m2-bash
	# MSYS's bash goes where Git for Windows has it.
	mkdir -p "$programs/Library/tmp"
	[ -d "$programs/Git" ] || { mkdir "$programs/Git" && ln -s ../Library/usr/bin "$programs/Git/bin"; }
	wine winecfg -v win10
	export SHELLPROXY_TEST_PROGRAMS="Z:$programs" WINEPATH="Z:$programs;Z:$programs/powershell" WINEDLLOVERRIDES="mshtml="
	set -- -run '^TestPrograms' "$@"
fi

# Tests clean up with os.RemoveAll, which works under Wine 8 only by Go's own fallback.
source=$(go env GOROOT)/src/internal/syscall/windows/at_windows.go
sed 's/^var TestDeleteatFallback bool$/var TestDeleteatFallback = true/' "$source" >"$dir/fallback.txt"
printf '{"Replace": {"%s": "%s"}}' "$source" "$dir/fallback.txt" >"$dir/overlay.json"

SHELLPROXY_TEST_WINE=1 GOOS=windows GOARCH=amd64 exec go test -overlay "$dir/overlay.json" -exec "env LC_ALL=zh_CN.UTF-8 wine" "$@"
