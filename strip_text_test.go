package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// These tests give an example of each regular expression in the program.

// A patternExample has a text that a pattern matches, and a similar text that it must not match.
type patternExample struct {
	pattern      func() *regexp.Regexp
	match, other string
}

func checkExamples(t *testing.T, examples []patternExample) {
	t.Helper()
	for _, e := range examples {
		holds(t, e.pattern().String()+" matches", e.pattern().MatchString(e.match), e.match)
		holds(t, e.pattern().String()+" does not match", !e.pattern().MatchString(e.other), e.other)
	}
}

func TestPatternsMatchTheirExamples(t *testing.T) {
	checkExamples(t, []patternExample{
		{urlUserPattern, "postgres://app:pw@db/app", "http://host:8080/a@b"},
		{camelCasePattern, "authToken", "AUTH_TOKEN"},
		{pemPattern, `-----BEGIN DEMO KEY-----\nabc\n-----END`, "-----BEGIN CERTIFICATE-----"},
		{passwordPattern, "Server=db;Password=a b;Port=1", "PasswordFile=a"},
		{labelledPattern, "?token=5e1f9c03b7a24d68", "SharedAccessKeyName=RootManageSharedAccess"},
		{referencePattern, "certs/server.key", "a8F/k29xQ1z"},
		{placeholderPattern, "your-key-here", "Sunshine1987"},

		{serverErrorPattern, ` /a HTTP/1.1" 500 -`, " /a 200 503"},
		{passPattern, "--- PASS: TestTotal (0.00s)", "PASS: 3 FAIL: 2"},
		{announcementPattern, "=== RUN   TestTotal", "=== FAILURES ==="},
		{progressPattern, "   Compiling serde v1.0.1", "Compiled with 2 warnings"},
		{echoPattern, "gcc -O2 -c cart.c", "gcc: error: no input files"},
		{namedNumberPattern, "epoch 3 loss=0.31", "serde v1.0.1"},
		{resultNumberPattern, " 412 rows", " cart.c"},
		{warningDetailPattern, "    9 |     int x;", "a.c:9: warning: unused"},
		{headingPattern, "  2) adds two numbers", "error: no such type"},
		{titlePattern, "____ test_total ____\n", "_ _ _ _ _ _\n"},
		{reportPattern, "    cart_test.go:19: bad sum", "cart.c:19: error: bad sum"},
		{placePattern, `File "shop/cart.py", line 28`, "at 12:30"},
		{testEventPattern, `{"Time":"12:30","Action":"run","Package":"cart"}`, `{"Time":"12:30","Action":"fail","User":"ada"}`},
		{quotedValuePattern, "no attribute 'owner'", "it isn't Ada's"},
		{quotedPattern, "cart.go:12:func total()", "ts=2026-01-01T12:30:01 state=up"},
		{manualPattern, "LS(1)    User Commands", "total(1)"},

		{edgeIDPattern, `{"jsonrpc":"2.0","id":7,"params":{`, `{"params":{"id":7,"a":[`},
		{namedFolderPattern, "cd api && make", "cat .env"},
		{assignmentPattern, `# export API_KEY="a" # live`, "a note about API_KEY=a"},
		{hereDocumentPattern, "cat <<'EOF'", "cat <<<word"},
		{openSubstitutionPattern, `git commit -m "$(cat `, "cat >$(pwd)/f "},
		{oldBashPattern, "GNU bash, version 3.2.57(1)", "GNU bash, version 5.3.0(1)"},
		{cmdWordPattern, `"my job.cmd"`, " && "},
		{pathWarningPattern, "wsl: Failed to translate 'Z:\\bin'\n", "Failed to translate a page\n"},

		{quotedText, "echo 'a; cat b'", "echo a"},
		{viewerCommand, "LC_ALL=C git -C api diff", "go test ./diff"},
		{writesFile, "sed -i s/a/b/ f", "grep a b 2>/dev/null"},
		{quietCommand, "then echo done", "do make"},
		{notJobControlPattern, "echo 'a & b'", "server &"},
		{backgroundPattern, "server &", "make && make test"},
		{promptPattern, "Overwrite? (y/n) ", "Compiling..."},
		{notPromptPattern, "Fetching: (3/9)", "name: (shop)"},
		{otherDenialPattern, "/proc/1/fd: Permission denied", "src/proc/a: Permission denied"},

		{preamblePattern, "cd web && npm test", "npm test && cd web"},
		{keyNamePattern, "C-c", "cat"},
		{interruptPattern, "Ctrl+C", "Ctrl+D"},
		{bufferingFilterPattern, "make 2>&1 | tail -40", "make | tail -40 >log"},
		{shellOnlyPattern, "cd api && export A=1", "cd api && ls"},
	})
}

func TestPatternsAllHaveAnExample(t *testing.T) {
	declaration := regexp.MustCompile(`(\w+) += lazy\w*Pattern\(`)
	examples := readFile(t, "strip_text_test.go") + readFile(t, "run_spare_linux_test.go")
	for _, name := range must(filepath.Glob("*.go")) {
		for _, found := range declaration.FindAllStringSubmatch(readFile(t, name), -1) {
			holds(t, "the pattern has an example", strings.Contains(examples, "{"+found[1]+", "), found[1])
		}
	}
}
