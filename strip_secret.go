package main

import (
	"slices"
	"strings"
	"unicode"
)

// This file decides which values are secret, given a variable's name and value. A false mask hides
// the truth from the reader, so it also knows the values that only look like secrets.

const (
	// minSecret is the length below which a value is too likely to be ordinary text.
	minSecret = 8
	// minPiece is the length from which a piece of a secret is masked, and from which a text can
	// count as generated.
	minPiece = 16
	// pemHeadSize is how many bytes at the start of a PEM key's first line other keys share.
	pemHeadSize = 32
)

// A secret is one value to hide.
type secret struct {
	name   string // the name of the variable
	value  string // never contains a newline
	file   string // the file that sets the variable, or "" if it was inherited
	isPart bool   // value is only a part of the variable's value
	shared int    // how many bytes at the start of value other texts share, as the head of a JWT
}

// secretsOf returns the secrets in one variable. file is where it was found, or "".
func secretsOf(name, value, file string) (found []secret) {
	add := func(part string, shared int) {
		if strings.HasPrefix(part, "eyJ") { // of a JWT, only the signature is sure to be unique
			shared = strings.LastIndexByte(part, '.') + 1
		}
		if !isOrdinary(part) {
			found = append(found, secret{name: name, value: part, file: file, isPart: part != value, shared: shared})
		}
	}
	switch {
	case strings.Contains(value, "KEY-----") && !strings.Contains(value, "PUBLIC KEY-----"):
		for _, match := range pemPattern().FindAllStringSubmatch(value, -1) {
			shared := pemHeadSize
			for line := range strings.FieldsSeq(strings.ReplaceAll(match[1], `\n`, "\n")) {
				add(line, shared)
				shared = 0
			}
		}
	case strings.HasPrefix(name, "GPG_KEY") && strings.Trim(value, "0123456789ABCDEF \n") == "": // fingerprints
	case nameMakesSecret(name, value):
		for line := range strings.Lines(value) {
			add(strings.TrimSpace(line), 0)
		}
	}
	for _, part := range credentialsIn(value) {
		add(part, 0)
	}
	return found
}

// nameMakesSecret reports whether a variable's name, in any letter case or style, makes its whole
// value secret. API_KEY and DB_PASSWORD_PROD do, and PORT, TOKEN_FILE and PUBLIC_KEY do not. A name
// such as API_KEY_PROD does if the value looks generated.
func nameMakesSecret(name, value string) bool {
	words := wordsOfName(name)
	joined := []byte("_" + strings.Join(words, "_"))
	switch {
	case len(words) == 0, name == "PWD", name == "OLDPWD", endsWith(joined, "_GIT_CONFIG_KEY"):
		return false
	case endsWith(joined, "_SECRET_ID"):
		return true
	case endsWith(joined, "_ID", "NAME", "URL", "_URI", "_FILE", "PATH", "_DIR"):
		return false
	case includes(joined, "PASSWORD", "PASSWD", "PASSPHRASE"):
		return true
	case includes(joined, "_PUBLIC", "_PUBLISHABLE", "_PUB_KEY", "_PUBKEY", "_ANON_", "_SITE_KEY", "_CACHE_KEY") &&
		!includes(joined, "SECRET", "PRIVATE"):
		return false
	case endsWith(joined, "_PROJECT_KEY", "_PARTITION_KEY", "_SORT_KEY", "_ROUTING_KEY"),
		includes(joined, "_NPM_PACKAGE_"): // mostly a name
		return isGenerated(value)
	case isCredentialWord(words[len(words)-1]):
		return true
	case slices.ContainsFunc(words, isCredentialWord), includes(joined, "TOKENS", "SECRETS"):
		return isGenerated(value)
	}
	return false
}

// camelCasePattern matches two words of a name that only a capital separates, as in authToken.
var camelCasePattern = lazyPattern(`([a-z])([A-Z])`)

// wordsOfName returns the words of a name in capitals: AUTH and TOKEN for authToken or auth_token_2.
func wordsOfName(name string) []string {
	if name != strings.ToUpper(name) {
		name = strings.ToUpper(camelCasePattern().ReplaceAllString(name, "${1}_$2"))
	}
	return strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) })
}

// isCredentialWord reports whether a word of a name means a credential, as KEY and APPSECRET do.
func isCredentialWord(word string) bool {
	switch word {
	case "PAT", "PW", "SK", "PSK", "JWT", "BEARER", "CREDS", "AUTHORIZATION":
		return true
	case "BYPASS", "ASKPASS", "COMPASS":
		return false
	}
	return endsWith([]byte(word), "TOKEN", "SECRET", "KEY", "KEYS", "PASS", "PWD", "AUTH", "CREDENTIAL", "CREDENTIALS")
}

var (
	// pemPattern matches a PEM key, whose lines may be separated by a literal \n. Group 1 is its body.
	pemPattern = lazyPattern(`(?s)BEGIN [A-Z ]*KEY-----(.*?)(?:-----END|$)`)
	// urlUserPattern matches the credentials in https://user:password@host, as group 1, and in
	// user:password@tcp(host), as group 2.
	urlUserPattern = lazyPattern(`://([^/@\s]+(?:@[^/@\s]+)*)@`, `^(\S+)@tcp\(`)
	// passwordPattern matches the password in a connection string. Group 1 runs to the next
	// semicolon, as in ODBC, and group 2 to the next space or &, as in PostgreSQL and in a URL.
	passwordPattern = lazyPattern(`(?i)(?:password|pwd)=(([^;&\s]*)[^;\n]*)`)
	// labelledPattern matches a long word after one of credentialLabels, or at the end of a webhook's URL.
	labelledPattern = lazyPattern(`(?i)(?:(?:` + credentialLabels + `)(?:["']?(?:\s*[=:]\s*|\s+)["']?|%20)` +
		`|hook\S*/)([\w+/.%=~-]{16,})`)
)

// credentialLabels are the words that label a credential inside a value, as in ?token=.
const credentialLabels = "token|secret|key|auth|sig|signature|bearer|basic|pass|passwd|password|passphrase|pwd"

// credentialsIn returns the passwords and keys inside a value, such as a URL or a connection string.
// Compiling the patterns would slow down every start, so each is used only if it can match.
func credentialsIn(value string) (found []string) {
	lower := []byte(strings.ToLower(value))
	if includes(lower, "@") && includes(lower, "://", "@tcp(") {
		for _, match := range urlUserPattern().FindAllStringSubmatch(value, -1) {
			user, password, _ := strings.Cut(match[1]+match[2], ":")
			if password != user { // a name is not hidden by being its own password
				found = append(found, password)
			}
			if isOrdinary(password) && isGenerated(user) {
				found = append(found, user)
			}
		}
	}
	if includes(lower, "password=", "pwd=") {
		for _, match := range passwordPattern().FindAllStringSubmatch(value, -1) {
			found = append(found, match[2])
			if !strings.Contains(match[1][len(match[2]):], "=") {
				found = append(found, match[1])
			}
		}
	}
	if includes(lower, strings.Split(credentialLabels+"|hook", "|")...) && !strings.HasPrefix(value, "/") {
		for _, match := range labelledPattern().FindAllStringSubmatch(value, -1) {
			if isGenerated(match[1]) {
				found = append(found, match[1])
			}
		}
	}
	return found
}

const (
	digits       = "0123456789"
	lowerLetters = "abcdefghijklmnopqrstuvwxyz"
	upperLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// isGenerated reports whether text is one long word in which letters and digits are jumbled, as in
// a key. It is false for k8s-ec2-prod-2024, and for the name of a host or a file.
func isGenerated(text string) bool {
	const minChanges, bytesPerChange = 4, 8
	if len(text) < minPiece || strings.ContainsAny(text, " \n\"{") {
		return false
	}
	hasExtension := strings.HasSuffix(strings.TrimRight(text, lowerLetters), ".")
	return countChanges(text) >= max(minChanges, len(text)/bytesPerChange) && !hasExtension
}

// countChanges counts the changes in text between a letter and a digit, and from a small letter to a capital.
func countChanges(text string) (changes int) {
	for i := 1; i < len(text); i++ {
		a, b := text[i-1], text[i]
		if isLetter(a) && isDigit(b) || isDigit(a) && isLetter(b) || a-'a' < 26 && b-'A' < 26 {
			changes++
		}
	}
	return changes
}

// readsAsWords reports whether text has only words, as "created_at" and "django-insecure-" do.
func readsAsWords(text string) bool {
	const maxWord, lettersPerCapital = 12, 6
	words := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(` _-.,:/"`, r) })
	return !slices.ContainsFunc(words, func(word string) bool {
		isJumbled := countChanges(word)*lettersPerCapital > len(word)
		return len(word) > maxWord || isJumbled || strings.Trim(word, lowerLetters+upperLetters) != ""
	})
}

var (
	// referencePattern matches a value that only says where a secret is: a URL, an ARN, another
	// variable or a file. It also matches the lines that frame a PEM block.
	referencePattern = lazyPrefixPattern(
		`[\w+]+://|arn:|\$\{.*\}$|\$\(.*\)$|\$[A-Z_]+$|\{\{.*\}\}$|%\w+%$|-----`,
		`(~|\.\.?|\$\{?[A-Z_]+\}?|/[\w .-]+)/|/[a-z._-]+$|[A-Za-z]:[\\/]|\\\\`,
		`[\w./\\-]+\.(pem|key|crt|p12|pfx|jks|json|ya?ml|gpg|pub|txt)$|[A-Za-z_.-]+\d*/[\w./-]+\.[a-z]{2,8}$`,
	)
	// placeholderPattern matches a value that stands in for a secret, or is a well-known default.
	placeholderPattern = lazyPattern(
		`(?i)(\b|_)(your|change.?(me|this|it)|replace|insert|example|placeholder|dummy|todo|not.a.real)(\b|_)`,
		`^your[a-z]+$|xxxx|\*\*\*\*|^<.*>$|\.\.\.$`,
		`^(p[a@]ssw[o0]rd|pass|postgres|mysql|redis|mongo|admin|root|secret|test|demo|dev|`+
			`guest|user|qwerty|abc|minioadmin|mysecretpassword)[-_@]?\d{0,6}!?$`,
	)
)

// isOrdinary reports whether a value is likely to appear in output for other reasons, so that
// masking it would hide useful text. Examples are 10000000, created_at and certs/server.key.
func isOrdinary(value string) bool {
	const maxPhrase = 19 // the longest value that can count as a number or as plain words
	isBase64 := strings.Trim(value, digits+lowerLetters+upperLetters+"/+=") == "" && value != strings.ToLower(value)
	switch {
	case len(value) < minSecret:
		return true
	case isBase64 && isGenerated(value): // even if it starts with a slash
		return false
	case referencePattern().MatchString(value), placeholderPattern().MatchString(value) && !isGenerated(value):
		return true
	}
	return len(value) <= maxPhrase && (strings.Trim(value, digits+".") == "" || readsAsWords(value))
}

// isRevealedBy reports whether value[start:end] must be masked: it is the whole value, or a long
// piece that other texts are unlikely to have.
func (s *secret) isRevealedBy(start, end int) bool {
	const minDistinctBytes = 6 // a run such as AAAAAAAAAAAAAAAA is in many texts
	if end-start == len(s.value) {
		return true
	}
	piece := s.value[min(max(start, s.shared), end):end]
	if len(piece) < minPiece || readsAsWords(piece) {
		return false
	}
	return len(slices.Compact(slices.Sorted(slices.Values([]byte(piece))))) >= minDistinctBytes
}
