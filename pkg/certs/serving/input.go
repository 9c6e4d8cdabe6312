package serving

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
)

// input is what the user's files hold. It is read before the cluster is.
type input struct {
	bundle.Contents
	roots bundle.Contents
}

func readInput(o Options) (*input, error) {
	in := &input{}
	for _, file := range o.Files {
		if err := add(&in.Contents, file, o.Passphrase); err != nil {
			return nil, err
		}
	}
	if o.Roots.Name == "" && o.Roots.Data == nil {
		return in, nil
	}
	if err := add(&in.roots, o.Roots, nil); err != nil {
		return nil, err
	}
	if len(in.roots.Certificates) == 0 {
		return nil, problem.Failf("%s holds no certificate", o.Roots.Name)
	}
	return in, nil
}

func add(contents *bundle.Contents, file File, passphrase []byte) error {
	err := contents.Add(file.Data, passphrase)
	switch {
	case errors.Is(err, bundle.ErrNoPassphrase):
		return problem.Failf("%s %w", file.Name, err).Hintf("pass --passphrase-file, with the passphrase on its first line")
	case errors.Is(err, bundle.ErrWrongPassphrase) && len(bytes.TrimSpace(passphrase)) < len(passphrase):
		return problem.Failf("%s %w", file.Name, err).Hintf("the passphrase starts or ends with white space, which counts")
	case err != nil:
		return problem.Failf("%s %w", file.Name, err)
	}
	return nil
}

// assemble completes the input from the cluster, and makes of it what will be stored.
func (r *run) assemble(ctx context.Context, o Options, in *input, named store.Secret) (bundle.Bundle, error) {
	trust := bundle.Trust{Only: in.roots.Certificates, Also: authorities(named)}
	if o.From.Name != "" {
		source, err := store.Get(ctx, r.clients, o.From)
		if err != nil {
			return bundle.Bundle{}, err
		}
		for _, key := range []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey} {
			if err := add(&in.Contents, File{Name: key + " of Secret " + o.From.String(), Data: source.Data[key]}, o.Passphrase); err != nil {
				return bundle.Bundle{}, err
			}
		}
		trust.Also = append(trust.Also, authorities(source)...)
	}
	if len(in.Keys) == 0 {
		key, err := named.Key()
		if err != nil || !slices.ContainsFunc(in.Certificates, func(c *x509.Certificate) bool { return material.Matches(key, c) }) {
			return bundle.Bundle{}, problem.Refusef("the input holds no private key, and the key in Secret %s does not match the certificate", named.Ref()).
				Hintf("pass the certificate's key with --key")
		}
		in.Keys = append(in.Keys, key)
	}
	b, err := in.Assemble(trust, r.started)
	for _, unused := range b.Unused {
		r.warnf("the certificate %s is not part of the chain, and is left out", bundle.Label(unused))
	}
	return b, err
}

// authorities returns the roots that a Secret vouches for: in ca.crt, or after its leaf.
func authorities(secret store.Secret) []*x509.Certificate {
	certificates, _ := material.ParseCertificates(secret.Data["ca.crt"]) // Most have none.
	return append(certificates, secret.Chain...)
}
