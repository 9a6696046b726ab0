package main

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

func loadFile(t *testing.T, text string, vars ...string) (config, error) {
	path := filepath.Join(t.TempDir(), "settings.json")
	check(os.WriteFile(path, []byte(text), 0o600))
	return loadConfig(environment{runtime.GOOS, append(vars, configVariable+"="+path)})
}

// This file is the settings format: every later release must read it alike.
const everySetting = `{
	"shell": "pwsh", "timeout_seconds": 0.5, "strip_ansi": false, "output_mode": "file",
	"output_file": "结果.json", "truncate_bytes": 4096, "wait_seconds": 0
}`

func TestConfigFile(t *testing.T) {
	sh := defaultSettings()
	sh.Shell = "sh"
	for text, want := range map[string]settings{
		everySetting:                          {"pwsh", 0.5, false, modeFile, "结果.json", 4096, 0},
		"":                                    defaultSettings(),
		"\ufeff \r\n":                         defaultSettings(),
		`{"shell": null}`:                     defaultSettings(),
		"\ufeff{\r\n\"shell\": \" SH \"\r\n}": sh,
		`{"shell": "sh", "timeout_seconds": "1m", "strip_ansi": "TRUE"}`: sh,
	} {
		got, err := loadFile(t, text)
		equal(t, text, err, nil)
		equal(t, text, got.settings, want)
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
		`{"shell": ["sh"]}`:           "shell: it must be a single value",
		`{"output_file": 5}`:          "output_file: it must be a string",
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

func TestConfigVariablesBeatTheFile(t *testing.T) {
	got, err := loadFile(t, everySetting, "SHELLPROXY_SHELL=cmd", "SHELLPROXY_TIMEOUT=2m", "SHELLPROXY_STRIP_ANSI=1",
		"SHELLPROXY_OUTPUT_MODE=Stream", "SHELLPROXY_OUTPUT_FILE=~/r", "SHELLPROXY_TRUNCATE_BYTES=", "SHELLPROXY_WAIT=9", "HOME=/h", "USERPROFILE=/h")
	equal(t, "error", err, nil)
	equal(t, "settings", got.settings, settings{"cmd", 120, true, modeStream, "/h/r", 4096, 9})
}

func TestConfigSecondsNeitherOverflowNorVanish(t *testing.T) {
	equal(t, "huge", seconds(1e300).duration() > 24*time.Hour, true)
	equal(t, "tiny", seconds(1e-30).duration(), time.Nanosecond)
}

// Whatever is accepted is valid, and reads back the same from what detect prints.
func FuzzConfig(f *testing.F) {
	f.Add([]byte(everySetting))
	f.Add([]byte("\ufeff{\"timeout_seconds\": \"1h\", \"x\": [{}], \"truncate_bytes\": 1e30}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, second := config{settings: defaultSettings()}, config{}
		if first.readJSON(data) != nil {
			return
		}
		equal(t, "error", second.readJSON(encodeJSON(first.settings, "")), nil)
		equal(t, "settings", second.settings, first.settings)
		equal(t, "negative", first.Timeout.duration() < 0 || first.Wait.duration() < 0 || first.TruncateBytes < 0, false)
	})
}
