// Shellproxy runs a shell command for an AI agent, and returns what a person
// would have seen in the terminal.
package main

import (
	"io"
	"os"
)

func main() {
	c := newCleaner(os.Stdout, cleaning{strip: true})
	io.Copy(c, os.Stdin)
	c.end()
}
