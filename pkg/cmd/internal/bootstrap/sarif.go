package bootstrap

import (
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

const formatSARIF cli.Format = "sarif"

// These are the parts of SARIF 2.1.0 that code scanning services read.
type (
	sarifLog struct {
		Schema  string     `json:"$schema"`
		Version string     `json:"version"`
		Runs    []sarifRun `json:"runs"`
	}
	sarifRun struct {
		Tool struct {
			Driver sarifDriver `json:"driver"`
		} `json:"tool"`
		Results []sarifResult `json:"results"`
	}
	sarifDriver struct {
		Name    string      `json:"name"`
		Version string      `json:"version"`
		Rules   []sarifRule `json:"rules"`
	}
	sarifRule struct {
		ID bootstrap.ID `json:"id"`
	}
	sarifResult struct {
		RuleID  bootstrap.ID `json:"ruleId"`
		Level   string       `json:"level"`
		Message struct {
			Text string `json:"text"`
		} `json:"message"`
		Locations    []sarifLocation    `json:"locations"`
		Suppressions []sarifSuppression `json:"suppressions"`
		Properties   struct {
			Severity bootstrap.Severity `json:"severity"`
		} `json:"properties"`
	}
	sarifSuppression struct {
		Kind string `json:"kind"`
	}
	sarifLocation struct {
		Physical *sarifFile    `json:"physicalLocation,omitempty"`
		Logical  []sarifObject `json:"logicalLocations"`
	}
	sarifFile struct {
		Artifact struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region struct {
			StartLine int `json:"startLine"`
		} `json:"region,omitzero"`
	}
	sarifObject struct {
		Name string `json:"name"`
	}
)

// sarifOf places at the input what has no file of its own, such as kustomize's output or a live
// Secret: code scanning refuses a whole log if one result has no file.
func sarifOf(report bootstrap.Report, input, version string) sarifLog {
	run := sarifRun{Results: []sarifResult{}}
	run.Tool.Driver = sarifDriver{Name: "kubectl secrets check-bootstrap", Version: version}
	for _, id := range bootstrap.IDs() {
		run.Tool.Driver.Rules = append(run.Tool.Driver.Rules, sarifRule{id})
	}
	for _, f := range report.Findings {
		run.Results = append(run.Results, sarifResultOf(f, input, []sarifSuppression{}))
	}
	for _, f := range report.Ignored {
		run.Results = append(run.Results, sarifResultOf(f, input, []sarifSuppression{{Kind: "external"}}))
	}
	return sarifLog{
		Schema:  "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
		Version: "2.1.0",
		Runs:    []sarifRun{run},
	}
}

func sarifResultOf(f bootstrap.Finding, input string, suppressions []sarifSuppression) sarifResult {
	result := sarifResult{RuleID: f.ID, Level: "note", Suppressions: suppressions}
	result.Properties.Severity = f.Severity
	if f.Severity == bootstrap.SeverityError || f.Severity == bootstrap.SeverityWarning {
		result.Level = string(f.Severity)
	}
	text := f.Object + ": " + f.Message
	if !f.Fix.IsZero() {
		text += "\nFix: " + f.Fix.String()
	}
	if !f.Then.IsZero() {
		text += "\nThen: " + f.Then.String()
	}
	result.Message.Text = strings.ReplaceAll(text, "](", `\](`) // SARIF would read it as a link.
	location := sarifLocation{Logical: []sarifObject{{f.Object}}}
	// A name in angle brackets, such as <stdin>, is no file.
	if f.File == "" || strings.HasPrefix(f.File, "<") {
		f.File, f.Line = input, 0
	}
	if f.File != "" {
		address := url.URL{Path: filepath.ToSlash(filepath.Clean(f.File))}
		if filepath.IsAbs(f.File) {
			address.Scheme, address.Path = "file", path.Join("/", address.Path)
		}
		location.Physical = &sarifFile{}
		location.Physical.Artifact.URI, location.Physical.Region.StartLine = address.String(), f.Line
	}
	result.Locations = []sarifLocation{location}
	return result
}

// firstInput returns the first file or folder that the flags name, or "".
func (f *job) firstInput() string {
	var kustomizations []string
	if f.kustomize != "" {
		for _, name := range konfig.RecognizedKustomizationFileNames() {
			kustomizations = append(kustomizations, filepath.Join(f.kustomize, name))
		}
	}
	for _, name := range slices.Concat(kustomizations, f.filenames, f.pkiDirs, []string{f.terraform, f.kopsState}) {
		if _, err := os.Stat(name); err == nil {
			return name
		}
	}
	return ""
}
