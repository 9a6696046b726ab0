//go:build unix

package main

import "errors"

func defaultDistribution() (distribution, error) {
	return distribution{}, errors.ErrUnsupported
}

// systemCodePage is nil: Unix has none to fall back on.
func systemCodePage() codePage {
	return nil
}
