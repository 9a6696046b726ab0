# A source archive has its version in a file; a checkout has a tag or a commit.
VERSION ?= $(shell cat VERSION 2>/dev/null || git describe --tags --always --dirty 2>/dev/null)
export VERSION
# Where the installers in dist/ will find the other files of the release.
override RELEASE_URL := $(value RELEASE_URL)
export RELEASE_URL

PLATFORMS = linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64 windows-arm64
STATICCHECK = honnef.co/go/tools/cmd/staticcheck@v0.8.2
# Static, and the same bytes from the same source and the same Go.
BUILD = CGO_ENABLED=0 GOAMD64=v1 GOARM64=v8.0 go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$$VERSION"

.PHONY: build build-all dist test test-strip test-detect test-exec test-race test-windows test-windows-programs lint bench fuzz

build:
	$(BUILD) -o shellproxy$(shell go env GOEXE) .

build-all:
	rm -rf dist
	for platform in $(PLATFORMS); do \
		export GOOS=$${platform%-*} GOARCH=$${platform#*-}; \
		$(BUILD) -o "dist/shellproxy-$$platform$$(go env GOEXE)" . || exit; \
	done

dist: build-all
	sh scripts/dist.sh

# With no package named, go test shows which tests were skipped, and caches nothing.
test:
	go test $(TESTFLAGS)

test-strip:
	go test $(TESTFLAGS) -run '^(Test|Fuzz)Strip'

test-detect:
	go test $(TESTFLAGS) -run '^TestDetect'

test-exec:
	go test $(TESTFLAGS) -run '^TestRun'

test-race:
	go test $(TESTFLAGS) -race

test-windows:
	sh scripts/wine.sh $(TESTFLAGS)

test-windows-programs:
	sh scripts/wine.sh --programs $(TESTFLAGS)

# Staticcheck is built for this system, and then looks at the code of each.
lint:
	@unformatted=$$(gofmt -l *.go); [ -z "$$unformatted" ] || { echo "not formatted: $$unformatted"; exit 1; }
	for system in linux darwin windows; do \
		GOOS=$$system go vet . && go run -exec "env GOOS=$$system" $(STATICCHECK) . || exit; \
	done
	shellcheck install.sh scripts/*.sh .ci/run

bench:
	go test -run '^$$' -bench . $(TESTFLAGS)

# Left to itself, the fuzzer spends most of its time shortening inputs that pass.
FUZZTIME = 1m
fuzz:
	for target in $$(go test -list '^Fuzz' | grep '^Fuzz'); do \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x || exit; \
	done
