package kops

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
)

const (
	certAttribute   = "cluster_ca_cert"
	keyAttribute    = "cluster_ca_key"
	dockerAttribute = "docker_config"
)

// resource is a kops_cluster in a plan or a state. A state has only before.
type resource struct {
	address, name string
	actions       []string
	// Each of these is the secrets block, where there is one.
	before, after, unknown, configured manifest.Value
	scope                              *scope
	// undecided is set if the plan does not know which cluster it is, or has put it off.
	undecided bool
}

func (r resource) planned() bool { return r.actions != nil }

func (r resource) does(action string) bool { return slices.Contains(r.actions, action) }

func (r resource) isUnknown(attribute string) bool {
	return r.unknown.Text() == "true" || r.unknown.Text(attribute) == "true"
}

// declares reports whether the configuration gives the attribute a value. Nothing else can change one.
func (r resource) declares(attribute string) bool {
	changed := r.after.Text(attribute) != "" && r.after.Text(attribute) != r.before.Text(attribute)
	return changed && r.configured.Get(attribute).Exists() || !r.scope.isNull(r.configured.Get(attribute))
}

// awaitsApply reports whether an attribute may get any value. On creation, one that a visible block leaves out is only
// kOps's to generate.
func (r resource) awaitsApply(attribute string) bool {
	return r.isUnknown(attribute) && (!r.does("create") || !r.configured.Exists() || r.declares(attribute))
}

// secretsOf returns the one secrets block or, from after_unknown, the true that stands for all of it.
func secretsOf(values manifest.Value) manifest.Value {
	if blocks := values.Get("secrets"); blocks.Text() != "" {
		return blocks
	}
	return pick.First(values.Items("secrets"))
}

// isCluster leaves out the data source, which has the same type.
func isCluster(v manifest.Value) bool {
	return v.Text("type") == "kops_cluster" && v.Text("mode") == "managed"
}

// readTerraform takes the output of terraform show -json, or a state file as it is stored.
// Its errors never quote the input, which holds the CA's key.
func readTerraform(file manifest.File) ([]resource, error) {
	advice := problem.Advise("pass the output of this, without PLANFILE for the state",
		problem.Shell("terraform", "show", "-json", "PLANFILE"))
	if bytes.HasPrefix(file.Data, []byte("PK")) {
		return nil, problem.Failf("%s is a binary plan", file.Name).With(advice)
	}
	text, err := files.Text(file.Data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	var decoded any
	if syntax, bad := errors.AsType[*json.SyntaxError](json.Unmarshal(text, &decoded)); bad {
		return nil, problem.Failf("%s is not one JSON document, at line %d", file.Name,
			1+bytes.Count(text[:min(int(syntax.Offset), len(text))], []byte("\n"))).
			With(advice).Hintf("what planning prints with -json is a log, not the plan")
	}
	document := manifest.FromJSON(decoded)
	if document.Text("format_version") == "" && document.Text("lineage") == "" {
		return nil, problem.Failf("%s is neither a Terraform plan nor a state", file.Name).With(advice)
	}
	resources := slices.Concat(plannedResources(document), shownResources(document.Get("values", "root_module")),
		storedResources(document))
	if len(resources) == 0 {
		// A refresh-only plan lists no changes.
		resources = shownResources(document.Get("prior_state", "values", "root_module"))
	}
	return resources, nil
}

func plannedResources(plan manifest.Value) (resources []resource) {
	changes := plan.Items("resource_changes")
	decided := len(changes)
	for _, deferred := range plan.Items("deferred_changes") {
		changes = append(changes, deferred.Get("resource_change"))
	}
	for i, entry := range changes {
		if !isCluster(entry) {
			continue
		}
		change := entry.Get("change")
		before, after := change.Get("before"), change.Get("after")
		r := resource{
			address: entry.Text("address"), name: cmp.Or(before.Text("name"), after.Text("name")), actions: []string{},
			before: secretsOf(before), after: secretsOf(after), unknown: secretsOf(change.Get("after_unknown")),
			scope: scopeOf(plan, entry),
		}
		r.configured = r.scope.secretsBlock(entry.Text("name"))
		r.undecided = i >= decided || change.Text("after_unknown") == "true" ||
			r.name == "" && change.Text("after_unknown", "name") == "true"
		for _, action := range change.Items("actions") {
			r.actions = append(r.actions, action.Text())
		}
		resources = append(resources, r)
	}
	return resources
}

func shownResources(module manifest.Value) (resources []resource) {
	for _, entry := range module.Items("resources") {
		if isCluster(entry) {
			resources = append(resources, resource{address: entry.Text("address"), name: entry.Text("values", "name"),
				before: secretsOf(entry.Get("values"))})
		}
	}
	for _, child := range module.Items("child_modules") {
		resources = append(resources, shownResources(child)...)
	}
	return resources
}

func storedResources(state manifest.Value) (resources []resource) {
	for _, entry := range state.Items("resources") {
		if !isCluster(entry) {
			continue
		}
		for _, instance := range entry.Items("instances") {
			address := "kops_cluster." + entry.Text("name")
			if module := entry.Text("module"); module != "" {
				address = module + "." + address
			}
			if key := instance.Text("index_key"); key != "" {
				address += fmt.Sprintf("[%s]", key)
			}
			resources = append(resources, resource{address: address, name: instance.Text("attributes", "name"),
				before: secretsOf(instance.Get("attributes"))})
		}
	}
	return resources
}
