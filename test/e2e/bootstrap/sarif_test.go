package bootstrap

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif"
	"github.com/xeipuuv/gojsonschema"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

// sarifSchema returns the standard's JSON schema, which the library carries and does not export. Its own
// Validate would check the library's rewriting of our output, and not the output.
func sarifSchema(t *testing.T) *gojsonschema.Schema {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-find", "-f", "{{.Dir}}", "github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif").
		Output()
	harness.Must(t, err)
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "schema.go"))
	harness.Must(t, err)
	schema, err := gojsonschema.NewSchema(gojsonschema.NewStringLoader(strings.Split(string(source), "`")[1]))
	harness.Must(t, err)
	return schema
}

func TestSARIFFitsItsSchema(t *testing.T) {
	schema, dir := sarifSchema(t), t.TempDir()
	violations := func(log string) []gojsonschema.ResultError {
		verdict, err := schema.Validate(gojsonschema.NewStringLoader(log))
		harness.Must(t, err)
		return verdict.Errors()
	}
	write(
		t,
		filepath.Join(dir, "my cluster.yaml"),
		[]byte(externalEtcd(testcert.SelfSigned("client"), "https://127.0.0.1:1")),
	)
	write(t, filepath.Join(dir, "kustomization.yml"), []byte("resources: [my cluster.yaml]"))
	write(t, filepath.Join(dir, "pki/ca.crt"), []byte("TODO"))
	const missing = "error secret-missing %[1]s, error secret-missing %[1]s, "
	for args, want := range map[string]string{
		"--local -f . --ignore file-not-consulted": fmt.Sprintf(missing+"note will-be-generated %[1]s, suppressed file-not-consulted %[1]s, suppressed file-not-consulted %[1]s", "my%20cluster.yaml"),
		"--local -k .":  fmt.Sprintf(missing+"note file-not-consulted %[1]s, note file-not-consulted %[1]s, note will-be-generated %[1]s", "kustomization.yml"),
		"--local -f -":  "note control-plane-unknown nowhere",
		"--pki-dir pki": "error placeholder pki/ca.crt, note file-unseen kubelet.conf, note node-role pki",
		"--kops-state " + kopsStore(t, "", testcert.NewCA("ca")): "",
	} {
		command := harness.Command(t, "", strings.Fields("check-bootstrap -o sarif "+args)...)
		command.Dir, command.Stdin = dir, strings.NewReader(onlyUnverified)
		log := harness.Capture(t, command).Stdout
		if found := violations(log); len(found) > 0 {
			t.Errorf("%s: %v", args, found)
		}
		if got := sarifResults(t, log); got != want {
			t.Errorf("%s: got %s\nwant %s", args, got, want)
		}
		if want != "" && len(violations(strings.ReplaceAll(log, `"level": "note"`, `"level": "info"`))) == 0 {
			t.Errorf("%s: the schema takes a level that SARIF does not have", args)
		}
	}
}

// sarifResults reads a log as another program would: each result's level, rule and file.
func sarifResults(t *testing.T, log string) string {
	report, err := sarif.FromString(log)
	harness.Must(t, err)
	var results []string
	for _, r := range report.Runs[0].Results {
		level, file := r.Level, "nowhere"
		if len(r.Suppressions) > 0 {
			level = "suppressed"
		}
		if location := r.Locations[0].PhysicalLocation; location != nil {
			file = *location.ArtifactLocation.URI
		}
		results = append(results, level+" "+*r.RuleID+" "+file)
	}
	return strings.Join(results, ", ")
}
