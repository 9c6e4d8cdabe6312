package capi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"path"

	"golang.org/x/sync/errgroup"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/etcdprobe"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// checkEtcdCAKey follows the control plane's controller, which goes by whether the entry exists.
func (c *clusterCheck) checkEtcdCAKey(key *keycheck.Item) {
	const fix = "create the Secret again as type Opaque, with only " + certKey
	switch {
	case !c.Known(key):
	case len(key.Data) == 0:
		c.Errorf(finding.EtcdCAKey, key.Place,
			"%s is there but empty; Cluster API takes the entry for the CA's key, tries to sign with it and fails",
			keyKey).Fixf(fix)
	default:
		c.Warnf(finding.EtcdCAKey, key.Place,
			"external etcd needs no %s; Cluster API signs its own client certificate with it, and copies it into "+
				"the machines' bootstrap data", keyKey).Fixf(fix)
	}
}

func (c *clusterCheck) checkExternalEtcd(reach patchReach) {
	external := c.configuration("etcd", "external")
	place := c.controlPlane.at(external)
	var endpoints []probe
	switch {
	case reach.etcdDetails || hasVariable(external.Text()):
	case c.managedEtcd() && c.controlPlane.isInput():
		c.checkEtcdPaths(external) // Its controller fills in the endpoints.
	default:
		c.checkEtcdPaths(external)
		endpoints = c.checkEndpoints(external)
	}
	if !c.options.ProbeEtcd {
		return
	}
	ca, pair := c.issuers[suffixEtcd], c.held[suffixEtcdClient]
	var client tls.Certificate
	if pair[certKey] != nil && pair[keyKey] != nil {
		client, _ = tls.X509KeyPair(pair[certKey].Data, pair[keyKey].Data) // Its faults have been reported.
	}
	switch {
	case len(endpoints) == 0:
		c.Unverifiedf(finding.EtcdNotProbed, place, "etcd was not probed: its endpoints are not known").
			Fixf("probe the live Cluster once it is applied")
	case ca.Certificates == nil || client.PrivateKey == nil:
		c.Unverifiedf(finding.EtcdNotProbed, place, "etcd was not probed: there is no usable CA and client pair").
			Fixf("fix the other findings; --etcd-cacert, --etcd-cert and --etcd-key stand in for missing Secrets")
	default:
		roots := x509.NewCertPool()
		for _, certificate := range ca.Certificates {
			roots.AddCert(certificate)
		}
		for _, p := range endpoints {
			p.roots, p.client, p.caName = roots, client, ca.Name
			c.probes = append(c.probes, p)
		}
	}
}

func (c *clusterCheck) checkEtcdPaths(external manifest.Value) {
	if !c.configuration("etcd", "local").IsEmpty() {
		c.Errorf(finding.EtcdConfig, c.controlPlane.at(external), "etcd is both local and external").
			Fixf("remove one of the two")
	}
	for _, field := range []string{"caFile", "certFile", "keyFile"} {
		if file := external.Text(field); !path.IsAbs(file) && !hasVariable(file) {
			c.Errorf(finding.EtcdConfig, c.controlPlane.at(external),
				"etcd.external.%s is %q, not an absolute path", field, file).
				Fixf("set it to where the node should get that file, under /etc/kubernetes/pki")
		}
	}
}

// checkEtcdPlacement finds external etcd's settings at the wrong depth, where they are refused or dropped.
func (c *clusterCheck) checkEtcdPlacement() {
	if c.controlPlane == nil || c.provider() != kubeadmProvider || !c.controlPlane.isInput() {
		return
	}
	for _, value := range cmp.Or(c.controlPlane.Get("spec"), c.controlPlane.Value).Walk() {
		if value.Get("endpoints").Exists() && value != c.configuration("etcd", "external") {
			c.Errorf(finding.EtcdConfig, c.controlPlane.at(value),
				"these endpoints are not under clusterConfiguration.etcd.external, so the cluster would not use them").
				Fixf("correct the names and the indentation")
		}
	}
}

// checkSharedPaths finds a path of etcd.external to which Cluster API also writes other material.
func (c *clusterCheck) checkSharedPaths(slots []slot) {
	type writer struct {
		what string
		item *keycheck.Item
	}
	writers := map[string]writer{}
	for _, s := range slots {
		for _, key := range s.role.keys() {
			file, next := s.paths[key], writer{key + " of " + c.secretName(s.suffix).Name, c.held[s.suffix][key]}
			first, taken := writers[file]
			writers[file] = next
			if !taken || s.origin != supplied || !path.IsAbs(file) || first.item != nil && next.item != nil &&
				bytes.Equal(bytes.TrimSpace(first.item.Data), bytes.TrimSpace(next.item.Data)) {
				continue
			}
			c.Errorf(finding.EtcdConfig, c.controlPlane.at(c.configuration("etcd", "external")),
				"Cluster API writes both %s and %s to %s, so one overwrites the other", first.what, next.what, file).
				Fixf("give caFile, certFile and keyFile each a path of its own")
		}
	}
}

func (c *clusterCheck) checkEndpoints(external manifest.Value) (sound []probe) {
	if external.Get("endpoints").IsEmpty() && !c.managedEtcd() {
		c.Errorf(finding.EtcdConfig, c.controlPlane.at(external), "etcd.external has no endpoints").
			Fixf("list each member as https://HOST:2379")
	}
	for i, endpoint := range external.Items("endpoints") {
		place := c.controlPlane.at(endpoint)
		switch address, err := url.Parse(endpoint.Text()); {
		case whyUnknown(endpoint.Text()) != "":
			if c.options.ProbeEtcd {
				c.Unverifiedf(finding.EtcdNotProbed, place, "endpoint %d was not probed: %s", i+1,
					whyUnknown(endpoint.Text())).Fixf("probe the live Cluster once it is applied")
			}
		case err != nil || address.Scheme != "https" || address.Hostname() == "":
			c.Errorf(finding.EtcdConfig, place,
				"endpoint %d is not an https URL, which kubeadm demands with certificates", i+1).
				Fixf("write it as https://HOST:2379")
		default:
			sound = append(sound, probe{place: place, endpoint: address})
		}
	}
	return sound
}

const concurrentProbes = 64

type probe struct {
	place    finding.Place
	endpoint *url.URL
	roots    *x509.CertPool
	client   tls.Certificate
	caName   string
}

func (r *run) runProbes(ctx context.Context) {
	results := make([]etcdprobe.Result, len(r.probes))
	var group errgroup.Group
	group.SetLimit(concurrentProbes)
	for i, p := range r.probes {
		group.Go(func() error {
			results[i] = etcdprobe.Probe(ctx, p.endpoint, p.roots, p.client)
			return nil
		})
	}
	_ = group.Wait() // A probe's failure is its result.
	for i, p := range r.probes {
		r.reportProbe(p, results[i])
	}
}

func (r *run) reportProbe(p probe, result etcdprobe.Result) {
	host := p.endpoint.Host
	switch result.Outcome {
	case etcdprobe.Accepted:
		r.Infof(finding.EtcdReachable, p.place,
			"etcd %s at %s is trusted, and accepts the client certificate", result.Detail, host)
	case etcdprobe.ServerUntrusted:
		r.Errorf(finding.EtcdServerUntrusted, p.place,
			"the server at %s is not trusted by %s: %s", host, p.caName, result.Detail).
			Fixf("put the CA that signed etcd's server certificate (its --cert-file) in %s, or renew that "+
				"certificate if it is out of date", p.caName)
	case etcdprobe.WrongName:
		r.Errorf(finding.EtcdServerUntrusted, p.place,
			"the server at %s has a certificate for other names: %s", host, result.Detail).
			Fixf("use one of those names as the endpoint, or issue etcd's certificate again with this one")
	case etcdprobe.ClientRejected:
		r.Errorf(finding.EtcdClientRejected, p.place,
			"the server at %s is trusted, but rejects the client certificate: %s", host, result.Detail).
			Fixf("issue the client certificate, with the clientAuth usage, from a CA in etcd's --trusted-ca-file")
	case etcdprobe.NotEtcd:
		r.Errorf(finding.EtcdUnexpectedReply, p.place,
			"%s does not answer as etcd does over TLS: %s", host, result.Detail).
			Fixf("use etcd's client port, usually 2379, and have it serve TLS")
	case etcdprobe.Unreachable:
		r.Errorf(finding.EtcdUnreachable, p.place, "%s cannot be reached from here: %s", host, result.Detail).
			Fixf("check the address and the firewall, or probe from the network that the control-plane nodes will " +
				"be in")
	}
}
