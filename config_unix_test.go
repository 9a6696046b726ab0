//go:build unix

package main

import (
	"os"
	"testing"
)

// These tests cover the settings file's permissions.

func TestConfigInAnUnreadableHomeIsMissing(t *testing.T) {
	w := newWorkplace(t)
	check(os.Mkdir(w.path("home"), 0))
	conf, err := loadConfig(newEnvironment("linux", []string{"HOME=" + w.path("home")}))
	equal(t, "error", err, nil)
	sameSettings(t, conf.settings, defaultSettings())
}
