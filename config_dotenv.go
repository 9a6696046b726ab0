package main

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// This file collects the secrets to mask, from the environment and from .env files. The variables
// in those files are never passed to a command.

const (
	// maxDotenv is how much of a .env file is read, so that a huge file does not hold a call up.
	maxDotenv = 256 << 10
	// maxNamedFolders is how many of the folders that a command names are searched.
	maxNamedFolders = 16
	// maxListed is how many of a folder's entries are listed. In a larger folder, the usual names are tried too.
	maxListed = 1000
)

// secrets returns the secrets in e, and in the .env files of our working directory.
func (e environment) secrets() *secrets {
	var found []secret
	for _, variable := range e.list() {
		name, value, _ := strings.Cut(variable, "=")
		found = append(found, secretsOf(name, value, "")...)
	}
	s := new(secrets)
	s.add(append(found, dotenvSecrets(".")...))
	return s
}

// shellWord is a pattern for one word of a command, with its quotes.
const shellWord = `(?:"[^"\n]*"|'[^'\n]*'|\\ |[^\s"'=<>;&|()])+`

// namedFolderPattern matches a folder that a command names. Group 1 is the argument of a cd, and
// group 2 is the folder of a .env file, which may start with an open quote.
var namedFolderPattern = lazyPattern(
	`\b(?:cd|pushd)\s+(?:/d\s+|--\s+)?(`+shellWord+`)`,
	`(`+shellWord+`|"[^"\n]*|'[^'\n]*)[/\\]\.env`,
)

// foldersFor returns the folders whose .env files a command in dir is likely to read: dir itself,
// and the folders that the command names, as in `cd api` or `cat api/.env`. Any ".." in them is left
// for dotenvSecrets to resolve.
func (e environment) foldersFor(command, dir string) []string {
	dir = cmp.Or(e.expandHome(dir), ".")
	folders := []string{dir}
	if !includes([]byte(command), "cd", "pushd", ".env") {
		return folders // without compiling the pattern
	}
	unquote := strings.NewReplacer(`"`, "", "'", "", `\ `, " ", "$HOME", "~", "${HOME}", "~", "$PWD", ".", "${PWD}", ".")
	current := dir // where the last cd led; a cd in a subshell does not last, so dir is tried too
	for _, match := range namedFolderPattern().FindAllStringSubmatch(dropMiddle(command), maxNamedFolders) {
		named := e.expandHome(unquote.Replace(match[1] + match[2]))
		if strings.HasPrefix(named, `\\`) { // reading a network path could be slow
			continue
		}
		if !filepath.IsAbs(named) {
			folders = append(folders, dir+"/"+named)
			named = current + "/" + named
		}
		pattern := named
		// Glob would cancel ".." against a symbolic link, where the shell's matching follows the link.
		if i := strings.LastIndex(named, "../"); i >= 0 {
			parent := named[:i] + ".."
			real, _ := filepath.EvalSymlinks(parent)
			pattern = cmp.Or(real, parent) + named[len(parent):]
		}
		matching, _ := filepath.Glob(pattern)
		folders = slices.Concat(folders, []string{named}, matching[:min(len(matching), maxListed)])
		if match[1] != "" {
			current = named
		}
	}
	return folders
}

// dotenvSecrets returns the secrets in the files .env and .env.* of the folders. It skips examples,
// whose values are not real.
func dotenvSecrets(folders ...string) (found []secret) {
	var resolved []string
	for _, folder := range folders {
		absolute, _ := filepath.Abs(folder)
		resolved = append(resolved, absolute)
		// After a symbolic link, cd takes ".." to the link's parent, as Abs does. Other programs go to its target's.
		if strings.Contains(folder, "..") {
			resolved = append(resolved, folder)
		}
	}
	for _, folder := range slices.Compact(resolved) {
		for _, name := range namesIn(folder) {
			if strings.HasPrefix(name+".", ".env.") && !slices.ContainsFunc(strings.Split(name, "."), isExampleSuffix) {
				path := folder + string(filepath.Separator) + name
				found = append(found, parseDotenv(readRegularFile(path), path)...)
			}
		}
	}
	return found
}

// namesIn returns the names in a folder that may be those of .env files, in order.
func namesIn(folder string) []string {
	dir, err := os.Open(folder + string(filepath.Separator) + ".") // which fails at once for a FIFO
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(maxListed)
	if len(names) == maxListed {
		names = append(names, ".env", ".env.local", ".env.development", ".env.production", ".env.test")
	}
	slices.Sort(names)
	return names
}

func isExampleSuffix(suffix string) bool {
	return slices.Contains([]string{"example", "sample", "template", "tmpl", "tpl", "dist"}, normalize(suffix))
}

// readRegularFile returns up to maxDotenv bytes of a file. It returns "" for anything but a regular
// file, and does not open a FIFO, since that would release its writer.
func readRegularFile(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxDotenv))
	return decode(string(text), nil)
}

// assignmentPattern matches a variable in a .env file, even if it is commented out. Group 1 is its
// name. Its value is group 2 or 3 if it is in quotes, and otherwise group 4. A value may span lines
// if it is in quotes, or is a PEM key.
var assignmentPattern = lazyPattern(`(?m)^[ \t#\x{feff}]*(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*[=:]` +
	`(?:[ \t]+#.*|[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|["']?(-----BEGIN(?s:.*?)-----END.*|.*?))(?:[ \t]+#.*|[ \t;]*))$`)

// parseDotenv returns the secrets in the text of the .env file at path.
func parseDotenv(text, path string) (found []secret) {
	unescape := strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, "$", "\\`", "`")
	for _, match := range assignmentPattern().FindAllStringSubmatch(strings.ReplaceAll(text, "\r", "\n"), -1) {
		// cat shows a value as it is written, and a program shows it unescaped.
		written := match[2] + match[3] + match[4]
		for _, value := range slices.Compact([]string{written, unescape.Replace(written)}) {
			found = append(found, secretsOf(match[1], value, path)...)
		}
	}
	return found
}
