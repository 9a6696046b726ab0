package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// settings are the choices that can come from the file, from variables, and
// from flags or tool arguments. They encode as the file spells them.
type settings struct {
	Shell         string     `json:"shell"`
	Timeout       seconds    `json:"timeout_seconds"` // 0 is no limit
	StripANSI     bool       `json:"strip_ansi"`
	OutputMode    outputMode `json:"output_mode"`
	OutputFile    string     `json:"output_file"`
	TruncateBytes int        `json:"truncate_bytes"` // 0 leaves the limit to the kind of output
	Wait          seconds    `json:"wait_seconds"`   // 0 waits without end
}

func defaultSettings() settings {
	return settings{
		Shell:      autoShell,
		Timeout:    60,
		StripANSI:  true,
		OutputMode: modeBuffered,
		Wait:       58, // most MCP clients give up at 60
	}
}

type outputMode string

const (
	modeBuffered outputMode = "buffered"
	modeStream   outputMode = "stream"
	modeFile     outputMode = "file"
)

type seconds float64

func (s seconds) duration() time.Duration {
	const century = 100 * 365 * 24 * 3600 // as good as for ever, and far from overflow
	return time.Duration(math.Ceil(min(float64(s), century) * float64(time.Second)))
}

// A setting is one field of settings. Every source gives its value as text, so
// all of them accept the same forms.
type setting struct {
	key, variable string
	set           func(s *settings, text string) error
}

var settingTable = []setting{
	{"shell", "SHELLPROXY_SHELL", (*settings).setShell},
	{"timeout_seconds", "SHELLPROXY_TIMEOUT", (*settings).setTimeout},
	{"strip_ansi", "SHELLPROXY_STRIP_ANSI", (*settings).setStripANSI},
	{"output_mode", "SHELLPROXY_OUTPUT_MODE", (*settings).setOutputMode},
	{"output_file", "SHELLPROXY_OUTPUT_FILE", (*settings).setOutputFile},
	{"truncate_bytes", "SHELLPROXY_TRUNCATE_BYTES", (*settings).setTruncateBytes},
	{"wait_seconds", "SHELLPROXY_WAIT", (*settings).setWait},
}

func (s *settings) setShell(text string) (err error) {
	s.Shell, err = parseChoice(text, shellChoices()...)
	return err
}

func (s *settings) setTimeout(text string) (err error) {
	s.Timeout, err = parseSeconds(text)
	return err
}

func (s *settings) setStripANSI(text string) (err error) {
	s.StripANSI, err = parseBool(text)
	return err
}

func (s *settings) setOutputMode(text string) (err error) {
	s.OutputMode, err = parseChoice(text, modeBuffered, modeStream, modeFile)
	return err
}

func (s *settings) setOutputFile(text string) error {
	s.OutputFile = text
	return nil
}

func (s *settings) setTruncateBytes(text string) error {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64) // some clients write 4096.0
	if err != nil || !(n >= 0) || math.IsInf(n, 0) || n != math.Trunc(n) {
		return fmt.Errorf("%.80q is not a size; give a whole number of bytes, such as 4096", text)
	}
	s.TruncateBytes = int(min(n, math.MaxInt/4))
	return nil
}

func (s *settings) setWait(text string) (err error) {
	s.Wait, err = parseSeconds(text)
	return err
}

func folded(text string) string {
	return strings.ToLower(strings.TrimSpace(text))
}

func parseChoice[T ~string](text string, choices ...T) (T, error) {
	var names []string
	for _, choice := range choices {
		if string(choice) == folded(text) {
			return choice, nil
		}
		names = append(names, string(choice))
	}
	return "", fmt.Errorf("%.80q is not one of %s", text, strings.Join(names, ", "))
}

func parseBool(text string) (bool, error) {
	on, err := strconv.ParseBool(folded(text))
	if err != nil {
		return false, fmt.Errorf("%.80q is neither true nor false", text)
	}
	return on, nil
}

func parseSeconds(text string) (seconds, error) {
	n, err := strconv.ParseFloat(folded(text), 64)
	if err != nil {
		var d time.Duration
		d, err = time.ParseDuration(folded(text))
		n = d.Seconds()
	}
	if err != nil || !(n >= 0) || math.IsInf(n, 0) {
		return 0, fmt.Errorf("%.80q is not a length of time; give seconds (30, 0.5) or a duration (2m), not below 0", text)
	}
	return seconds(n), nil
}
