package main

import (
	"bytes"
	"encoding/json"
	"errors"
)

// This file has helpers for JSON, which the rest of the program also uses.

const byteOrderMark = "\ufeff"

// isNull reports whether a JSON value is absent or null.
func isNull(value json.RawMessage) bool {
	return len(value) == 0 || string(value) == "null"
}

// anyText returns the text of a JSON string, "" for null, and any other value as it is written.
func anyText(value json.RawMessage) string {
	if text, err := stringText(value); err == nil {
		return text
	}
	return string(value)
}

// stringText returns the text of a JSON string, or "" for null.
func stringText(value json.RawMessage) (text string, err error) {
	if json.Unmarshal(value, &text) != nil {
		return "", errors.New("it must be a string")
	}
	return text, nil
}

// encodeJSON returns value as JSON, followed by a newline. Unlike json.Marshal, it does not escape
// <, > and &.
func encodeJSON[T any](value T, indent string) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		panic(err) // every type that the program passes can be encoded
	}
	return text.Bytes()
}
