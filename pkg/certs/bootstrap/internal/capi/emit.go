package capi

import (
	"encoding/pem"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

var createFromInput = problem.Kubectl("create", "-f", "-")

// missingSecret is a finding that is held back until we know whether we emit its cure.
type missingSecret struct {
	finding.Finding
	owner *cluster
	wake  problem.Command
	// usesEtcdFiles is set if the user's own etcd files went into it.
	usesEtcdFiles bool
	// Either built is set, or obstacle says why not.
	built    *corev1.Secret
	obstacle string
}

// offer builds a missing Secret from what is at hand, and checks it as if it existed.
func (c *clusterCheck) offer(s slot, inFiles slotMaterial, f finding.Finding) {
	missing := missingSecret{Finding: f, owner: c.cluster, wake: c.wake()}
	held := slotMaterial{}
	var lacking []string
	for _, key := range s.role.keys() {
		flag, file := c.options.etcdFile(s.role, key)
		switch {
		case file != nil:
			missing.usesEtcdFiles = true
			held[key] = canonical(key, &keycheck.Item{Place: finding.InFile(file.Name), Name: flag, Data: file.Data})
		case inFiles[key] != nil && inFiles[key].Unknown == "":
			held[key] = canonical(key, inFiles[key])
		case flag != "":
			lacking = append(lacking, "files has no usable "+s.paths[key]+", so pass "+flag)
		default:
			lacking = append(lacking, "files has nothing for its "+key)
		}
	}
	c.held[s.suffix] = held
	faulty := finding.HasError(c.Record(func() { c.checkMaterial(s, held) }))
	switch {
	case c.unreadable != nil || slices.ContainsFunc(append([]*object{c.object, c.class}, c.configs...),
		func(o *object) bool { return o != nil && len(o.clashes) > 0 }):
		missing.obstacle = "a part of the input was not checked"
	case c.Name == unnamed || hasVariable(c.Name):
		missing.obstacle = "the cluster's name is not known, so pass --cluster-name"
	case len(lacking) > 0:
		missing.obstacle = strings.Join(lacking, "; ")
	case faulty:
		missing.obstacle = "its material has errors"
	default:
		missing.built = c.build(s, held)
	}
	c.missing = append(c.missing, missing)
}

// etcdFile returns the flag that supplies a key, if there is one, and its file.
func (o Options) etcdFile(r role, key string) (flag string, file *manifest.File) {
	switch {
	case r == trustedCA:
		return "--etcd-cacert", o.EtcdCACert
	case r == etcdClient && key == certKey:
		return "--etcd-cert", o.EtcdCert
	case r == etcdClient:
		return "--etcd-key", o.EtcdKey
	}
	return "", nil
}

// canonical keeps only the PEM blocks that belong under a key, so that no private key
// gets into tls.crt. If there are none, the item is left for the checks to explain.
func canonical(key string, item *keycheck.Item) *keycheck.Item {
	blocks, _ := material.Blocks(item.Data)
	clean := *item
	clean.Data = nil
	for _, block := range blocks {
		if material.IsPrivateKey(block) == (key == keyKey) {
			clean.Data = append(clean.Data, pem.EncodeToMemory(block)...)
		}
	}
	if clean.Data == nil {
		return item
	}
	return &clean
}

func (c *cluster) build(s slot, held slotMaterial) *corev1.Secret {
	built := &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kindSecret},
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.secretName(s.suffix).Name,
			Labels: map[string]string{clusterNameLabel: c.Name}},
		Type: corev1.SecretTypeOpaque,
		Data: map[string][]byte{},
	}
	if s.role == etcdClient || s.role == signingCA {
		built.Type = corev1.SecretTypeTLS
	}
	for key, item := range held {
		built.Data[key] = item.Data
	}
	return built
}

// checkEtcdFiles keeps one etcd's credentials from going to several clusters, or being ignored in silence.
func (r *run) checkEtcdFiles() error {
	var users []*cluster
	for _, m := range r.missing {
		if m.usesEtcdFiles && len(users) < 2 && !slices.Contains(users, m.owner) {
			users = append(users, m.owner)
		}
	}
	if len(users) > 1 {
		return problem.Failf("%s and %s both lack etcd Secrets, and the --etcd-* files can be for only one",
			users[0].subject(), users[1].subject()).
			Hintf("check one cluster at a time")
	}
	for _, file := range []*manifest.File{r.options.EtcdCACert, r.options.EtcdCert, r.options.EtcdKey} {
		if file != nil && len(users) == 0 {
			r.Infof(finding.SecretNotEmitted, finding.InFile(file.Name),
				"it was not used: the --etcd-* files only stand in for a missing Secret")
		}
	}
	return nil
}

// settleMissing emits every missing Secret, or else reports them all.
func (r *run) settleMissing(probeFailed bool) []corev1.Secret {
	complete := r.options.EmitSecrets && !probeFailed && !slices.ContainsFunc(r.missing, func(m missingSecret) bool {
		return m.built == nil
	})
	var emitted []corev1.Secret
	for _, m := range r.missing {
		if complete {
			emitted = append(emitted, *m.built)
			r.Infof(finding.SecretEmitted, m.Place, "%s is missing, and was written to standard output", m.built.Name).
				Fixf("pipe the output to").Run(createFromInput.And(m.wake))
			continue
		}
		r.Addf(m.Severity, m.ID, m.Place, "%s", m.Message).Fix = m.Fix
		if r.options.EmitSecrets && m.built == nil {
			r.Errorf(finding.SecretNotEmitted, m.Place, "it cannot be built, so nothing was emitted: %s", m.obstacle).
				Fixf("supply valid certificates and keys, and run this again")
		} else if r.options.EmitSecrets && probeFailed {
			r.Errorf(finding.SecretNotEmitted, m.Place, "the probe of etcd failed, so nothing was emitted").
				Fixf("fix what the probe found, or leave out --probe-etcd")
		}
	}
	return emitted
}
