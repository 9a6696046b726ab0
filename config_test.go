package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

// These tests cover the settings.

// loadFile loads the settings from a temporary file that contains text. vars are the only other
// environment variables.
func loadFile(t *testing.T, text string, vars ...string) (config, error) {
	path := filepath.Join(t.TempDir(), "settings.json")
	check(os.WriteFile(path, []byte(text), 0o600))
	return loadConfig(newEnvironment(runtime.GOOS, append(vars, configVariable+"="+path)))
}

// sameSettings checks that the settings are equal. It compares them as JSON, which distinguishes a
// nil list from an empty list.
func sameSettings(t *testing.T, got, want settings) {
	t.Helper()
	equal(t, "settings", string(encodeJSON(got, "")), string(encodeJSON(want, "")))
}

// sampleSettings is a settings file that every later release must read in the same way.
const sampleSettings = `{
	"shell": "pwsh", "timeout_seconds": 0.5, "strip_ansi": false, "output_mode": "file",
	"output_file": "结果.json", "truncate_bytes": 4096, "wait_seconds": 0
}`

func TestConfigFile(t *testing.T) {
	sh := defaultSettings()
	sh.Shell = "sh"
	sample := settings{
		Shell: "pwsh", Timeout: 0.5, OutputMode: modeFile, OutputFile: "结果.json",
		TruncateBytes: 4096, MaskSecrets: true,
	}
	writable := func(folders ...string) settings {
		s := defaultSettings()
		s.Writable = append([]string{}, folders...)
		return s
	}
	for text, want := range map[string]settings{
		sampleSettings:                        sample,
		`{"writable": ["~/a:b", "."]}`:        writable("~/a:b", "."),
		`{"Writeable": ["."]}`:                writable("."),
		`{"SHELL": "sh"}`:                     sh,
		`{"Shell": "cmd", "shell": "sh"}`:     sh,
		`{"writable": []}`:                    writable(),
		"":                                    defaultSettings(),
		"\ufeff \r\n":                         defaultSettings(),
		`{"shell": null}`:                     defaultSettings(),
		"\ufeff{\r\n\"shell\": \" SH \"\r\n}": sh,
		`{"shell": "sh", "timeout_seconds": "1m", "strip_ansi": "TRUE"}`: sh,
	} {
		got, err := loadFile(t, text)
		equal(t, text, err, nil)
		sameSettings(t, got.settings, want)
	}
}

func TestConfigErrorsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\n\"shell\": sh}":         "line 3",
		"{\"shell\": \"sh\"}\n}":      "line 2",
		"// comment\n{}":              "line 1",
		"[]":                          "JSON object",
		"null":                        "JSON object",
		"\xff\xfe{\x00}\x00":          "not UTF-8",
		`{"shell": ["sh"]}`:           `shell: invalid value "[\"sh\"]": give one of`,
		`{"output_file": 5}`:          "output_file: it must be a string",
		`{"writable": "."}`:           "writable: it must be a list",
		`{"writable": [".", null]}`:   "writable: it must be a list",
		`{"truncate_bytes": -1}`:      "truncate_bytes",
		`{"wait_seconds": "forever"}`: "wait_seconds",
	} {
		if _, err := loadFile(t, text); err == nil {
			t.Errorf("%q was accepted", text)
		} else {
			contains(t, err.Error(), "settings.json", want)
		}
	}
}

func TestConfigVariablesOverrideTheFile(t *testing.T) {
	got, err := loadFile(t, sampleSettings, "SHELLPROXY_SHELL=cmd", "SHELLPROXY_TIMEOUT=2m", "SHELLPROXY_STRIP_ANSI=1",
		"SHELLPROXY_OUTPUT_MODE=Stream", "SHELLPROXY_OUTPUT_FILE=~/r", "SHELLPROXY_TRUNCATE_BYTES=",
		"SHELLPROXY_WAIT=9",
		"SHELLPROXY_WRITABLE="+strings.Join([]string{"a", "", "b"}, string(filepath.ListSeparator)),
		"HOME=/h", "USERPROFILE=/h")
	equal(t, "error", err, nil)
	sameSettings(t, got.settings, settings{
		Shell: "cmd", Timeout: 120, StripANSI: true, OutputMode: modeStream, OutputFile: "/h/r",
		TruncateBytes: 4096, Wait: 9, Writable: []string{"a", "b"}, MaskSecrets: true,
	})
}

func TestConfigBlankVariableIsUnset(t *testing.T) {
	want := must(loadFile(t, sampleSettings))
	equal(t, "the file", must(loadConfig(newEnvironment("linux", []string{configVariable + "= "}))).file, "")
	for _, s := range new(settings).table() {
		t.Run(s.variable, func(t *testing.T) {
			for _, blanks := range []string{"  ", "\t"} {
				got, err := loadFile(t, sampleSettings, s.variable+"="+blanks)
				equal(t, "error", err, nil)
				sameSettings(t, got.settings, want.settings)
			}
		})
	}
}

func TestConfigSecondsNeitherOverflowNorVanish(t *testing.T) {
	holds(t, "huge", seconds(1e300).duration() > 24*time.Hour, seconds(1e300).duration())
	equal(t, "a fraction", fmt.Sprint(seconds(4.1).duration(), seconds(8.3).duration()), "4.1s 8.3s")
	equal(t, "a tiny limit", seconds(1e-30).limit(), 0)
	equal(t, "no limit", seconds(0).limit(), forever.duration())
}

// FuzzConfig checks that any accepted settings are valid, and are unchanged after they are printed
// as JSON and read back.
func FuzzConfig(f *testing.F) {
	f.Add([]byte(sampleSettings))
	f.Add([]byte("\ufeff{\"timeout_seconds\": \"1h\", \"x\": [{}], \"truncate_bytes\": 1e30}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first := config{settings: defaultSettings(), sources: map[string]string{}}
		second := config{sources: map[string]string{}}
		if first.readJSON(data) != nil {
			return
		}
		equal(t, "error", second.readJSON(encodeJSON(first.settings, "")), nil)
		sameSettings(t, second.settings, first.settings)
		negative := first.Timeout.duration() < 0 || first.Wait.duration() < 0 || first.TruncateBytes < 0
		holds(t, "no limit is negative", !negative, first.settings)
	})
}
