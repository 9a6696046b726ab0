#!/bin/sh
# Adds the installers, the source archive and the checksums to the binaries in
# dist/. `make dist` runs it, with VERSION and RELEASE_URL set.
set -eu
export LC_ALL=C

# PowerShell 5.1 would misread other characters, and these need no escaping in either installer.
case $RELEASE_URL in *[!\ -~]* | *\'*)
	echo "RELEASE_URL must be printable ASCII without a single quote; percent-encode the rest" >&2
	exit 1
	;;
esac
for installer in install.sh install.ps1; do
	awk -F "''" '/# written in by make dist$/ { $0 = $1 "\047" ENVIRON["RELEASE_URL"] "\047" } { print }' "$installer" >"dist/$installer"
done
chmod +x dist/install.sh

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cp -R ./*.go go.mod go.sum Makefile install.sh install.ps1 README.md README.zh-CN.md CHANGELOG.md LICENSE .ci .gitattributes .gitignore docs scripts testdata "$stage"
echo "$VERSION" >"$stage/VERSION"
if [ -d vendor ]; then
	cp -R vendor "$stage"
else
	go mod vendor -o "$stage/vendor"
fi
# Git writes the same archive on every system, which the various tars do not.
(
	cd "$stage"
	unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
	export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
	export GIT_AUTHOR_DATE=2000-01-01T00:00:00Z GIT_COMMITTER_DATE=2000-01-01T00:00:00Z
	git init --quiet
	git add --force .
	git -c user.name=shellproxy -c user.email= commit --quiet --message source
	git archive --format tar.gz --prefix shellproxy/ HEAD
) >dist/shellproxy-source.tar.gz

cd dist
if command -v sha256sum >/dev/null; then
	sha256sum install.* shellproxy-*
else
	shasum -a 256 install.* shellproxy-*
fi >SHA256SUMS
