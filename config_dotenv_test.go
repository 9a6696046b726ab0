package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// These tests cover reading secrets from .env files.

func TestConfigParsesDotenvAsPeopleWriteIt(t *testing.T) {
	const key = "made-up-4f9a1c77"
	for _, text := range []string{
		"API_KEY=§", "\ufeffAPI_KEY=§\r\n", "PORT=1\r\nexport API_KEY=\"§\" # live\r\n", "# API_KEY=§\n", "  API_KEY = '§'\n",
		"API_KEY=§ # live\n", "A=\"unfinished\nAPI_KEY=\"§\"\n", "API_KEY=\"-----BEGIN KEY-----\n§\n-----END KEY-----\"\n",
		"API_KEY=\"§\n", "A=\nAPI_KEY=§\n", "A=1\rAPI_KEY=§\r",
		"B_KEY= # an optional setting\nAPI_KEY=§", "API_KEY: §", "API_KEY=-----BEGIN KEY-----\n§\n-----END KEY-----\n",
	} {
		var got []string
		for _, s := range parseDotenv(strings.ReplaceAll(text, "§", key), ".env") {
			got = append(got, s.name+"="+s.value)
		}
		equal(t, text, strings.Join(got, " "), "API_KEY="+key)
	}
}

func TestConfigKnowsAnEscapedValueInBothForms(t *testing.T) {
	s := new(secrets)
	s.add(parseDotenv(`DB_PASSWORD="Xy7\$kq2!zz"`, ".env"))
	equal(t, "masked", s.mask(`Xy7\$kq2!zz Xy7$kq2!zz`), "[masked:DB_PASSWORD] [masked:DB_PASSWORD]")
}

func TestConfigFindsDotenvInAFolderTooLargeToList(t *testing.T) {
	dir := t.TempDir()
	for n := range 3 * maxListed {
		check(os.WriteFile(filepath.Join(dir, strconv.Itoa(n)), nil, 0o600))
	}
	names := namesIn(dir)
	holds(t, "few names, and the usual ones", len(names) < 2*maxListed && slices.Contains(names, ".env"), names)
}

func TestConfigFindsTheFoldersThatACommandNames(t *testing.T) {
	for command, want := range map[string]string{
		"make": "w", "cd api && cat .env": "w/api", "cd a; cd b": "w/a/b", `cd "my api"`: "w/my api",
		"cat api/.env.local": "w/api", "cd a && grep KEY b/.env": "w/a/b", `cat "my api/.env"`: "w/my api",
		`cat "$PWD/api/.env"`: "w/api", `cat my\ api/.env`: "w/my api", `cat "my api"/.env`: "w/my api",
		"(cd a); cd b": "w/b", "docker run --env-file=api/.env x": "w/api",
	} {
		folders := environment{goos: runtime.GOOS}.foldersFor(command, "w")
		isWanted := func(folder string) bool { return filepath.Clean(folder) == filepath.FromSlash(want) }
		holds(t, want+" for "+command, slices.ContainsFunc(folders, isWanted), fmt.Sprint(folders))
	}
}
