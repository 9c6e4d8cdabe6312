package compat

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

// flagRow is a row of a release's docs/flags.md: the shorthand, the name, the kind of value and the default.
var flagRow = regexp.MustCompile("(?m)^\\| `(?:(-\\w), )?(--[\\w-]+) ?([^`]*)` \\| (.*?) \\|")

func TestDocumentedCommandsFlagsAndDefaultsRemain(t *testing.T) {
	eachRelease(t, first, func(t *testing.T, r release) {
		for _, section := range strings.Split(read(t, r.path(t, "docs/flags.md")), "\n## ")[1:] {
			command, _, _ := strings.Cut(section, "\n")
			rows := flagRow.FindAllStringSubmatch(section, -1)
			if len(rows) == 0 {
				t.Fatalf("no flag of %s was found", command)
			}
			// The flags are parsed before --help is obeyed.
			args := []string{command}
			for _, row := range rows {
				for _, flag := range strings.Fields(row[1] + " " + row[2]) {
					args = append(args, flag+"="+sampleValue(row[3], row[4]))
				}
			}
			harness.Run(t, "", append(args, "--help")...).Exits(0)

			help := harness.Run(t, "", command, "--help").Exits(0).Stdout
			for _, row := range rows {
				if entry := helpEntry(help, row[2]); !strings.Contains(entry, row[4]) {
					t.Errorf("%s %s had the default %s, and now says %q", command, row[2], row[4], entry)
				}
			}
		}
	})
}

func sampleValue(kind, defaultValue string) string {
	samples := map[string]string{"": "true", "FORMAT": "json", "duration": "1h", "URL": "https://127.0.0.1"}
	if sample, known := samples[kind]; known {
		return sample
	}
	if defaultValue != "" {
		return defaultValue
	}
	return "1"
}

var helpEntryStart = regexp.MustCompile(`(?m)^ {1,8}(?:-\w, )?--`)

// helpEntry returns what a command's help says of one flag.
func helpEntry(help, flag string) string {
	name := regexp.MustCompile(`^` + strings.TrimPrefix(flag, "--") + `[\s=\[]`)
	for _, entry := range helpEntryStart.Split(help, -1) {
		if name.MatchString(entry) {
			return entry
		}
	}
	return ""
}

var (
	jsonTag  = regexp.MustCompile(`json:"(\w+)`)
	codeSpan = regexp.MustCompile("`[\\w.\\[\\]]+`")
	word     = regexp.MustCompile(`\w+`)
)

// runBoth sees only the fields that a test's run prints. This finds the loss of the rarer ones, by name.
func TestDocumentedJSONFieldsAreStillDeclared(t *testing.T) {
	declared := func(t *testing.T, dir string) map[string]bool {
		names := map[string]bool{}
		for _, match := range jsonTag.FindAllStringSubmatch(strings.Join(readAll(t, dir, "*.go"), ""), -1) {
			names[match[1]] = true
		}
		return names
	}
	eachRelease(t, first, func(t *testing.T, r release) {
		released, current := declared(t, r.path(t, "pkg")), declared(t, filepath.Join(harness.Root, "pkg"))
		checked := 0
		for _, page := range readAll(t, r.path(t, "docs"), "*.md") {
			// The Lease is no output. The rotation tests show that it is still understood.
			page, _, _ = strings.Cut(page, "## The Lease")
			for _, name := range word.FindAllString(strings.Join(codeSpan.FindAllString(page, -1), " "), -1) {
				if released[name] {
					checked++
					if !current[name] {
						t.Errorf("the JSON field %s is gone", name)
					}
				}
			}
		}
		if checked == 0 {
			t.Error("no field was found")
		}
	})
}

// Only the names under pkg/ are promised. Where an Example sets its scene with other packages, it
// gets today's test helpers, and the errors of its own release.
func TestTheExamplesStillCompile(t *testing.T) {
	eachRelease(t, second, func(t *testing.T, r release) {
		moved := strings.NewReplacer(
			"/internal/testplane", "/test/testplane", "/internal/testcert", "/test/testcert",
			"/internal/problem", "/released/problem",
		)
		overlay := map[string]string{
			filepath.Join(harness.Root, "released/problem/problem.go"): r.path(t, "internal/problem/problem.go"),
		}
		var packages []string
		for i, example := range readAll(t, r.path(t, "pkg"), "example_test.go") {
			dir := fmt.Sprint("./released/example", i)
			overlay[filepath.Join(harness.Root, dir, "example.go")] = write(t, "example.go", moved.Replace(example))
			packages = append(packages, dir)
		}
		listed, err := json.Marshal(map[string]map[string]string{"Replace": overlay})
		harness.Must(t, err)
		args := []string{"build", "-C", harness.Root, "-tags=grpcnotrace", "-overlay",
			write(t, "overlay", string(listed))}
		harness.Capture(t, exec.CommandContext(t.Context(), "go", append(args, packages...)...)).Exits(0)
	})
}
