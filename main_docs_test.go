package main

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// documented returns the rows of the table in a page whose first heading is
// given. Of each cell it keeps what is in backquotes, joined by spaces.
func documented(page, heading string) (rows [][]string) {
	_, table, _ := strings.Cut(string(must(os.ReadFile(filepath.Join("docs", page)))), "\n| "+heading+" |")
	table, _, _ = strings.Cut(table, "\n\n")
	for line := range strings.Lines(table) {
		if !strings.HasPrefix(line, "| ") {
			continue
		}
		var row []string
		for _, cell := range strings.Split(line, "|")[1:] {
			names := regexp.MustCompile("`[^`]*`").FindAllString(cell, -1)
			row = append(row, strings.ReplaceAll(strings.Join(names, " "), "`", ""))
		}
		rows = append(rows, row)
	}
	return rows
}

// sameRows compares the first columns of a table, in any order of rows.
func sameRows(t *testing.T, rows [][]string, columns int, want []string) {
	t.Helper()
	var got []string
	for _, row := range rows {
		got = append(got, strings.Join(row[:columns], " "))
	}
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		t.Errorf("the docs have %q, and the code %q", got, want)
	}
}

func TestDocsOfTheCommandLine(t *testing.T) {
	sameRows(t, documented("cli.md", "subcommand"), 1, subcommands)
	var flags, fields []string
	new(commandLine).flags().VisitAll(func(f *flag.Flag) {
		if flags = append(flags, "--"+f.Name); f.Name != "version" {
			contains(t, usage, "  --"+f.Name)
		}
	})
	sameRows(t, documented("cli.md", "flag"), 1, flags)
	for _, field := range reflect.VisibleFields(reflect.TypeFor[result]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields = append(fields, name)
		}
	}
	sameRows(t, documented("cli.md", "field"), 1, fields)
}

func TestDocsOfSettings(t *testing.T) {
	var defaults map[string]json.RawMessage
	check(json.Unmarshal(encodeJSON(defaultSettings(), ""), &defaults))
	var want []string
	for _, s := range settingTable {
		want = append(want, s.key+" "+s.variable+" "+must(scalarText(defaults[s.key])))
	}
	sameRows(t, documented("cli.md", "key"), 3, want)
	page := string(must(os.ReadFile("docs/cli.md")))
	contains(t, page, shellChoices()...)
	for _, entry := range unattended {
		name, _, _ := strings.Cut(entry, "=")
		contains(t, page, "`"+name)
	}
}

func TestDocsOfTools(t *testing.T) {
	var tools, arguments []string
	for _, spec := range toolTable {
		tools = append(tools, spec.name+" "+strings.Join(spec.arguments, " "))
	}
	sameRows(t, documented("mcp.md", "tool"), 2, tools)
	for _, arg := range argumentTable {
		arguments = append(arguments, arg.name)
	}
	var rows [][]string
	for _, row := range documented("mcp.md", "argument") {
		rows = slices.AppendSeq(rows, slices.Chunk(strings.Fields(row[0]), 1))
	}
	sameRows(t, rows, 1, arguments)
	contains(t, string(must(os.ReadFile("docs/mcp.md"))), slices.Concat(revisions, clientExtras)...)
}

func TestDocsLinksLeadSomewhere(t *testing.T) {
	for _, page := range slices.Concat(must(filepath.Glob("README*.md")), must(filepath.Glob("docs/*.md"))) {
		for _, link := range regexp.MustCompile(`\]\(([^)#:]*)#?([^):]*)\)`).FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			text, err := os.ReadFile(target)
			anchors := strings.ReplaceAll(strings.ToLower(string(text)), " ", "-")
			if err != nil || link[2] != "" && !strings.Contains(anchors, "#-"+link[2]+"\n") {
				t.Errorf("%s: the link %s leads nowhere", page, link[0])
			}
		}
	}
}

func TestDocsREADMEsGiveTheSameExamples(t *testing.T) {
	examples := func(page string) string {
		return strings.Join(regexp.MustCompile("(?s)```.*?```").FindAllString(string(must(os.ReadFile(page))), -1), "\n")
	}
	contains(t, examples("README.md"), "make test")
	equal(t, "the Chinese examples", examples("README.zh-CN.md"), examples("README.md"))
}
