package kops

import (
	"cmp"
	"crypto/x509"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// The provider reads the stored primary into its state on every refresh, and on every
// update replaces the whole keyset by the one pair in its secrets block. It has no way
// to delete a CA.

const (
	fixUnknown       = "apply what produces it first, with -target, and plan again"
	emptyBlockCaveat = "With that block, each later update rewrites the keyset to one pair, which breaks a staged " +
		"rotation, so apply nothing during one"
)

func (c comparison) checkResource(r resource, place finding.Place) {
	if r.does("delete") {
		c.Errorf(finding.KopsDestroyed, place, "the plan destroys cluster %s, and its CA with it", r.name).
			Fixf("unless that is the aim, undo the change that forces it, such as one of name, and set lifecycle { " +
				"prevent_destroy = true }")
		return
	}
	if r.undecided {
		c.Unverifiedf(finding.ValueUnknown, place,
			"the plan does not yet know this cluster's name or settings, so what it does to the CA is not known").
			Fixf(fixUnknown)
		return
	}
	var inState *x509.Certificate
	if r.after.Text(certAttribute) == "" || r.after.Text(certAttribute) == r.before.Text(certAttribute) {
		inState = c.checkPair(r.before, place)
	} else if certificates, err := material.ParseCertificates([]byte(r.before.Text(certAttribute))); err == nil {
		inState = certificates[0] // It is on its way out, so its faults do not matter.
	}
	agrees := c.compareState(inState, place)
	if !r.planned() {
		if agrees && inState != nil {
			c.Unverifiedf(finding.KopsOriginUnknown, place,
				"a state cannot show whether its CA (%s) is declared or generated, nor what the next plan does to it",
				keycheck.Describe(inState)).
				Fixf("check a plan").Run(problem.Shell("terraform", "plan", "-out=tfplan").
				And(problem.Shell("terraform", "show", "-json", "tfplan")).Pipe(problem.Again("--terraform=-")))
		}
		return
	}
	c.checkRemovals(r, place)
	planned := inState
	switch {
	case r.declares(certAttribute) != r.declares(keyAttribute):
		c.Errorf(finding.KopsIncomplete, place,
			"only one of %s and %s is declared; the provider fails, or pairs it with the other half from its state",
			certAttribute, keyAttribute).
			Fixf("declare both, or neither")
		return
	case r.awaitsApply(certAttribute) || r.awaitsApply(keyAttribute):
		c.checkUnknownWrite(r, inState, place)
		return
	case r.after.Text(certAttribute) == "":
		planned = nil
	case r.after.Text(certAttribute) != r.before.Text(certAttribute) ||
		r.after.Text(keyAttribute) != r.before.Text(keyAttribute):
		planned = c.checkPair(r.after, place)
		if planned == nil {
			return
		}
	}
	if planned != nil && (r.does("create") || r.does("update")) {
		agrees = c.checkWrite(r, planned, inState, place) && agrees
	}
	if agrees {
		c.reportOrigin(r, cmp.Or(planned, inState), place)
	}
}

func (c comparison) checkPair(secrets manifest.Value, place finding.Place) *x509.Certificate {
	if secrets.Text(certAttribute) == "" {
		return nil
	}
	item := func(attribute string) *keycheck.Item {
		return &keycheck.Item{Place: place, Name: attribute, Data: []byte(secrets.Text(attribute))}
	}
	ca := pick.First(c.CA(item(certAttribute), item(keyAttribute), keycheck.Kops))
	checkUsages(c.Checker, item(certAttribute), ca)
	return ca
}

// compareState reports whether the CA in Terraform's state is the one in use.
func (c comparison) compareState(inState *x509.Certificate, place finding.Place) bool {
	switch stored := c.storedCA(); {
	case inState == nil:
	case stored != nil && !stored.Equal(inState):
		c.Warnf(finding.KopsStaleState, place, "Terraform's state has another CA (%s) than the store's primary (%s)",
			keycheck.Describe(inState), keycheck.Describe(stored)).
			Fixf("copy the store again if the copy is old; otherwise refresh the state before you plan again").
			Run(problem.Shell("terraform", "apply", "-refresh-only"))
		return false
	case c.live == nil || c.live.uses(inState):
	case stored == nil:
		c.Errorf(finding.KopsDrifted, place,
			"the live cluster's CA (%s) is not the one in Terraform's state (%s)", c.live, keycheck.Describe(inState)).
			Fixf("make sure that --context names this cluster, and add --kops-state to tell a rotation from a " +
				"replaced CA")
		return false
	default:
		return false // The store's own comparison has said so.
	}
	return true
}

func (c comparison) checkRemovals(r resource, place finding.Place) {
	if !r.does("update") {
		return
	}
	if r.before.Text(certAttribute) != "" && !r.after.Exists() && !r.isUnknown(certAttribute) {
		c.Warnf(finding.KopsPhantomRemoval, place,
			"with no secrets block, every plan shows the CA being removed. The CA is safe, as the provider cannot "+
				"delete it, but each apply raises revision and sets off kops_cluster_updater").
			Fixf("add an empty block. " + emptyBlockCaveat + ". The block is: secrets {}")
	}
	if r.isUnknown(dockerAttribute) && r.unknown.Text() != "true" {
		c.Unverifiedf(finding.ValueUnknown, place,
			"%s is not known until apply; if it is empty, the stored one is deleted", dockerAttribute).Fixf(fixUnknown)
	}
	if r.before.Text(dockerAttribute) != "" && r.after.Text(dockerAttribute) == "" && !r.isUnknown(dockerAttribute) {
		c.Errorf(finding.KopsDockerConfigRemoval, place,
			"the apply deletes the store's dockerconfig, so new nodes lose their registry credentials").
			Fixf("declare it: secrets { %s = file(\"config.json\") }", dockerAttribute)
	}
}

func (c comparison) reportOrigin(r resource, ca *x509.Certificate, place finding.Place) {
	sides := []string{"Terraform's state"}
	if c.storedCA() != nil {
		sides = append(sides, "the store")
	}
	if c.live != nil {
		sides = append(sides, "the live cluster")
	}
	switch in := strings.Join(sides, " and "); {
	case ca == nil && r.before.Text(certAttribute) != "":
	case ca == nil && c.storedCA() != nil:
		c.Infof(finding.KopsGenerated, place,
			"no CA is declared, so the stored one (%s) stays", keycheck.Describe(c.storedCA()))
	case ca == nil:
		f := c.Infof(finding.WillBeGenerated, place,
			"no CA is declared, so kOps generates one; its private key will be in Terraform's state")
		if !r.after.Exists() {
			f.Fixf("add an empty block now, or every later plan will show that CA being removed. " + emptyBlockCaveat +
				". The block is: secrets {}")
		}
	case r.before.Text(certAttribute) == "":
		c.Infof(finding.KopsManaged, place, "Terraform declares the CA (%s), and will store it", keycheck.Describe(ca))
	case r.declares(certAttribute):
		c.Infof(finding.KopsManaged, place,
			"Terraform declares the CA (%s); it is the one in %s", keycheck.Describe(ca), in)
	case r.after.Exists() && !r.configured.Exists():
		c.Unverifiedf(finding.KopsOriginUnknown, place,
			"the plan keeps the CA (%s), but does not show whether it is declared, as with a dynamic block",
			keycheck.Describe(ca))
	default:
		c.Infof(finding.KopsGenerated, place,
			"the CA (%s) is kOps's own, not declared; it is the one in %s. Its private key is in that state, so "+
				"guard it", keycheck.Describe(ca), in)
	}
}

// checkWrite reports whether writing the planned CA leaves the cluster as it is.
func (c comparison) checkWrite(r resource, planned, inState *x509.Certificate, place finding.Place) (harmless bool) {
	const rotate = "declare the current CA, or none, with an empty secrets block and a fresh plan; to change it, " +
		"use the keypair rotation of kOps"
	harmless = c.keepsRotation(place)
	switch current := cmp.Or(c.storedCA(), inState); {
	case current != nil && !material.SameKey(current.PublicKey, planned.PublicKey):
		c.Errorf(finding.KopsReplacement, place,
			"the apply replaces the CA (%s) by another (%s) with no overlap, so old and new nodes will not trust "+
				"each other", keycheck.Describe(current), keycheck.Describe(planned)).Fixf(rotate)
	case current == nil && c.live != nil && !c.live.uses(planned):
		c.Errorf(finding.KopsReplacement, place, "the apply stores another CA (%s) than the live cluster's (%s)",
			keycheck.Describe(planned), c.live).Fixf(rotate)
	case current != nil && !current.Equal(planned):
		c.Warnf(finding.KopsReissued, place,
			"the apply replaces the CA's certificate (%s) by another with the same key (%s), and nodes will be rolled",
			keycheck.Describe(current), keycheck.Describe(planned)).
			Fixf("if that is not the aim, declare the stored certificate")
	case inState != nil && (r.after.Text(certAttribute) != r.before.Text(certAttribute) ||
		r.after.Text(keyAttribute) != r.before.Text(keyAttribute)) && inState.Equal(planned):
		c.Warnf(finding.KopsReformatted, place,
			"the declared CA is the stored one in other PEM text, so every plan shows a change and sets off "+
				"kops_cluster_updater").
			Fixf("declare the certificate alone, and the key as kOps writes it").
			Run(problem.Shell("openssl", "pkey", "-traditional", "-in", "ca.key"))
	default:
		return harmless
	}
	return false
}

// checkUnknownWrite reports what is certain of a write whose certificate or key is not known.
func (c comparison) checkUnknownWrite(r resource, inState *x509.Certificate, place finding.Place) {
	c.Unverifiedf(finding.ValueUnknown, place,
		"the CA that the apply stores is not known until then, so it may replace the cluster's").Fixf(fixUnknown)
	var planned *x509.Certificate
	if text := r.after.Text(certAttribute); text != "" {
		planned = pick.First(c.CA(&keycheck.Item{Place: place, Name: certAttribute, Data: []byte(text)}, nil))
	}
	if planned != nil && !planned.Equal(inState) {
		c.checkWrite(r, planned, inState, place)
	} else {
		c.keepsRotation(place)
	}
}

func (c comparison) keepsRotation(place finding.Place) bool {
	trusted := 0
	if c.stored != nil {
		trusted = len(c.stored.trusted())
	} else if c.live != nil {
		trusted = len(c.live.published)
	}
	if trusted <= 1 {
		return true
	}
	c.Errorf(finding.KopsRotationFlattened, place,
		"the apply writes a keyset of one pair over the %d that are trusted, and so cuts a rotation short", trusted).
		Fixf("finish the rotation with kops first, and then plan again")
	return false
}

// moduleStep matches one module of an address, with any count or for_each key.
var moduleStep = regexp.MustCompile(`module\.([^.\[]+)(?:\[(?:\d+|"(?:[^"\\]|\\.)*")\])?`)

// scope is a module in a plan's configuration.
type scope struct {
	module manifest.Value
	// inputs are the expressions of the call, in parent; or, for the root module, the plan's variables.
	inputs manifest.Value
	parent *scope
}

func scopeOf(plan, change manifest.Value) *scope {
	s := &scope{module: plan.Get("configuration", "root_module"), inputs: plan.Get("variables")}
	for _, step := range moduleStep.FindAllStringSubmatch(change.Text("module_address"), -1) {
		call := s.module.Get("module_calls", step[1])
		s = &scope{module: call.Get("module"), inputs: call.Get("expressions"), parent: s}
	}
	return s
}

// secretsBlock returns the expressions of a resource's secrets block. A plan leaves out dynamic blocks.
func (s *scope) secretsBlock(name string) manifest.Value {
	for _, configured := range s.module.Items("resources") {
		if isCluster(configured) && configured.Text("name") == name {
			return secretsOf(configured.Get("expressions"))
		}
	}
	return manifest.Value{}
}

// isNull reports whether an expression, or a field within it, is absent or null: as a constant, or
// as the one variable that it refers to. A null leaves the attribute to the provider.
func (s *scope) isNull(expression manifest.Value, within ...string) bool {
	if constant, ok := lookUp(expression, "constant_value"); ok || !expression.Exists() {
		return constant.Get(within...).IsEmpty()
	}
	// A reference to var.a.b is followed by one to var.a.
	references := expression.Items("references")
	first := pick.First(references).Text()
	variable, ok := strings.CutPrefix(first, "var.")
	if !ok || strings.Contains(first, "[") || slices.ContainsFunc(references, func(r manifest.Value) bool {
		return !strings.HasPrefix(first+".", r.Text()+".")
	}) {
		return false
	}
	steps := strings.Split(variable, ".")
	input, within := s.inputs.Get(steps[0]), append(steps[1:], within...)
	switch {
	case s.parent == nil:
		return input.Exists() && input.Get("value").Get(within...).IsEmpty()
	case input.Exists():
		return s.parent.isNull(input, within...)
	}
	declaration := s.module.Get("variables", steps[0])
	return declaration.Exists() && declaration.Get("default").Get(within...).IsEmpty()
}

// lookUp tells a null field from an absent one.
func lookUp(v manifest.Value, field string) (manifest.Value, bool) {
	for name, value := range v.Fields() {
		if name == field {
			return value, true
		}
	}
	return manifest.Value{}, false
}
