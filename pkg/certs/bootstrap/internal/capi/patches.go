package capi

import (
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// patchReach is what the patches that we could not apply may change.
type patchReach struct{ etcdMode, etcdDetails, files, programs bool }

// undeterminedPatch needs a variable or an extension.
type undeterminedPatch struct {
	manifest.Value
	patchReach
}

// templateUse is where a ClusterClass uses a template: a patch's matchResources picks by that.
type templateUse struct {
	class, template *object
	// field is the one in matchResources, and workerClass is empty for the control plane.
	field, workerClass string
}

// patched returns the template with those of the class's patches applied that are the same for every cluster.
func (r *resolver) patched(use templateUse) *object {
	if r.patchedTemplates[use] != nil {
		return r.patchedTemplates[use]
	}
	result := *use.template
	for _, patch := range use.class.Items("spec", "patches") {
		var reach patchReach
		switch enabledIf := strings.TrimSpace(patch.Text("enabledIf")); {
		case enabledIf == "false":
		case !patch.Get("external").IsEmpty():
			reach = patchReach{true, true, true, true}
		default:
			reach = use.apply(&result, patch, enabledIf == "" || enabledIf == "true")
		}
		if reach != (patchReach{}) {
			result.undetermined = append(result.undetermined, undeterminedPatch{patch, reach})
		}
	}
	result.config = result.Get(kinds[result.kind].config...)
	r.patchedTemplates[use] = &result
	return &result
}

// programFields are the parts of a config that give the static Pods their flags and mounts.
var programFields = []string{
	"/clusterConfiguration/apiServer", "/clusterConfiguration/controllerManager", "/clusterConfiguration/scheduler",
	"/initConfiguration/patches",
}

func (use templateUse) apply(template *object, patch manifest.Value, enabled bool) (reach patchReach) {
	root := "/" + strings.Join(kinds[template.kind].config, "/")
	external := root + "/clusterConfiguration/etcd/external"
	for _, definition := range patch.Items("definitions") {
		selector := definition.Get("selector")
		resources := selector.Get("matchResources")
		if selector.Text("kind") != template.kind || resources.Exists() && !use.matches(resources) {
			continue
		}
		// A selector matches one API version, and a management cluster may show us the template in another.
		sure := enabled && resources.Exists() &&
			(selector.Text("apiVersion") == template.Text("apiVersion") || !template.isInput())
		for _, operation := range definition.Items("jsonPatches") {
			pointer := operation.Text("path")
			if sure {
				if patched, ok := template.Patch(operation.Text("op"), pointer, use.constant(operation)); ok {
					template.Value = patched
					continue
				}
			}
			reach.etcdMode = reach.etcdMode || contains(pointer, external)
			reach.etcdDetails = reach.etcdDetails || overlaps(pointer, external)
			for _, field := range programFields {
				reach.programs = reach.programs || overlaps(pointer, root+field)
			}
			reach.files = reach.files || overlaps(pointer, root+"/files") || overlaps(pointer, root+"/users")
		}
	}
	return reach
}

func (use templateUse) matches(resources manifest.Value) bool {
	if use.workerClass == "" {
		return resources.Text(use.field) == "true"
	}
	return slices.ContainsFunc(resources.Items(use.field, "names"), func(pattern manifest.Value) bool {
		matched, _ := path.Match(pattern.Text(), use.workerClass) // Only a * at either end is valid upstream.
		return matched
	})
}

// constant returns an operation's value, unless that needs a variable.
func (use templateUse) constant(operation manifest.Value) manifest.Value {
	value, text := operation.Get("value"), operation.Text("valueFrom", "template")
	if text != "" && !strings.Contains(text, "{{") {
		value = manifest.Parse(text)
	}
	if text != "" || use.class.file != use.template.file {
		value.DropLines()
	}
	return value
}

// reportPatches returns what may be other, in the control plane, than we see it.
func (c *clusterCheck) reportPatches() (reach patchReach) {
	for _, config := range c.configs {
		for _, patch := range config.undetermined {
			report := func(what string) {
				c.Unverifiedf(finding.PatchUndetermined, c.class.at(patch.Value),
					"patch %q can change %s, and was not applied: only one that needs no variable or extension is",
					patch.Text("name"), what).
					Fixf("check the live Cluster once it is applied: its control plane has the patches in it")
			}
			if config == c.controlPlane && patch.etcdDetails {
				reach.etcdMode, reach.etcdDetails = reach.etcdMode || patch.etcdMode, true
				report("external etcd")
			}
			if patch.files {
				report("files or users")
			}
		}
	}
	return reach
}

// contains reports whether one JSON pointer is the other, or above it.
func contains(outer, inner string) bool { return strings.HasPrefix(inner+"/", outer+"/") }

func overlaps(a, b string) bool { return contains(a, b) || contains(b, a) }
