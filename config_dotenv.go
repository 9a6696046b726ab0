package main

import (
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
)

// secrets returns the secrets in e, and in the .env files of our working directory.
func (e environment) secrets() *secrets {
	var found []secret
	for _, variable := range slices.Sorted(slices.Values(e.list())) {
		name, value, _ := strings.Cut(variable, "=")
		found = append(found, secretsOf(name, value, "")...)
	}
	s := new(secrets)
	s.add(append(found, dotenvSecrets(".")...))
	return s
}

// namedFolderPattern matches a folder that a command names. Group 1 is the argument of a cd, and
// group 2 or 3 is the folder of a .env file.
var namedFolderPattern = lazyPattern(
	`\b(?:cd|pushd)\s+(?:/d\s+|--\s+)?("[^"]*"|'[^']*'|[^\s;&|)]+)`,
	`["']([^"'\n]*[/\\])\.env[\w.]*["']|([^\s"'=<>;&|(]*[/\\])\.env`,
)

// foldersFor returns the folders whose .env files a command in dir is likely to read: dir itself,
// and the folders that the command names, as in `cd api` or `cat api/.env`.
func (e environment) foldersFor(command, dir string) []string {
	dir = filepath.Clean(e.expandHome(dir))
	folders := []string{dir}
	if !strings.Contains(command, "cd") && !strings.Contains(command, "pushd") && !strings.Contains(command, ".env") {
		return folders // without compiling the pattern
	}
	current := dir // where the last cd led; a cd in a subshell does not last, so dir is tried too
	for _, match := range namedFolderPattern().FindAllStringSubmatch(dropMiddle(command), maxNamedFolders) {
		named := e.expandHome(strings.Trim(match[1]+match[2]+match[3], `"'`))
		if strings.HasPrefix(named, `\\`) { // reading a network path could be slow
			continue
		}
		if !filepath.IsAbs(named) {
			folders = append(folders, filepath.Join(dir, named))
			named = filepath.Join(current, named)
		}
		folders = append(folders, named)
		if match[1] != "" {
			current = named
		}
	}
	return folders
}

// dotenvSecrets returns the secrets in the files .env and .env.* of the folders. It skips examples,
// whose values are not real.
func dotenvSecrets(folders ...string) (found []secret) {
	for _, folder := range slices.Compact(folders) {
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			name := []byte(entry.Name() + ".")
			if !startsWith(name, ".env.") || slices.ContainsFunc(strings.Split(entry.Name(), "."), isExampleSuffix) {
				continue
			}
			path, _ := filepath.Abs(filepath.Join(folder, entry.Name()))
			found = append(found, parseDotenv(readRegularFile(path), path)...)
		}
	}
	return found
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
// name. Its value is group 2 or 3 if it is in quotes, which may span lines, and otherwise group 4.
var assignmentPattern = lazyPattern(`(?m)^[ \t#\x{feff}]*(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*=[ \t]*` +
	`(?:"((?:\\.|[^"\\])*)"|'([^']*)'|["']?(.*?))(?:[ \t]+#.*|[ \t;]*)$`)

// parseDotenv returns the secrets in the text of the .env file at path.
func parseDotenv(text, path string) (found []secret) {
	for _, match := range assignmentPattern().FindAllStringSubmatch(strings.ReplaceAll(text, "\r", "\n"), -1) {
		found = append(found, secretsOf(match[1], match[2]+match[3]+match[4], path)...)
	}
	return found
}
