package bootstrap_test

import (
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func given(text string) *bootstrap.File {
	return &bootstrap.File{Name: "given.pem", Data: []byte(text)}
}

func TestEmittedSecretsHoldOnlyWhatBelongs(t *testing.T) {
	both := given("\ufeff" + strings.ReplaceAll(crt(etcdCA)+key(etcdCA), "\n", "\r\n"))
	report, err := checkLocal(
		t,
		external(clientFiles(crt(etcdClient), key(etcdClient))),
		bootstrap.ClusterAPIOptions{EmitSecrets: true, EtcdCACert: both},
	)
	expect(
		t,
		report,
		err,
		"info:secret-emitted info:secret-emitted info:file-not-consulted info:file-not-consulted info:will-be-generated",
	)
	trust, client := report.Secrets[0], report.Secrets[1]
	if trust.Name != "prod-etcd" || len(trust.Data) != 1 || string(trust.Data["tls.crt"]) != crt(etcdCA) {
		t.Errorf("the CA's Secret is %v", trust)
	}
	if client.Name != "prod-apiserver-etcd-client" || string(client.Data["tls.crt"]) != crt(etcdClient) ||
		string(client.Data["tls.key"]) != key(etcdClient) {
		t.Errorf("the client's Secret is %v", client)
	}
}

func TestEmittingIsAllOrNothing(t *testing.T) {
	inFiles := external(clientFiles(crt(etcdClient), key(etcdClient)))
	expired := etcdCA.Issue("c", testcert.Valid(-2*day, -day))
	for name, c := range map[string]struct {
		manifest string
		caCert   *bootstrap.File
		why      string
	}{
		"no CA":       {inFiles, nil, "pass --etcd-cacert"},
		"another CA":  {inFiles, given(crt(ca)), "has errors"},
		"expired":     {external(clientFiles(crt(expired), key(expired))), given(crt(etcdCA)), "has errors"},
		"placeholder": {external(clientFiles(crt(etcdClient), "REDACTED")), given(crt(etcdCA)), "has errors"},
		"variable":    {external(clientFiles(crt(etcdClient), "${KEY}")), given(crt(etcdCA)), "pass --etcd-key"},
		"no name":     {strings.TrimPrefix(inFiles, clusterYAML), given(crt(etcdCA)), "pass --cluster-name"},
	} {
		report, err := checkLocal(t, c.manifest, bootstrap.ClusterAPIOptions{EmitSecrets: true, EtcdCACert: c.caCert})
		var missing, explained int
		for _, f := range report.Findings {
			if f.ID == "secret-missing" {
				missing++
			} else if f.ID == "secret-not-emitted" && strings.Contains(f.Message, c.why) {
				explained++
			}
		}
		if err != nil || len(report.Secrets) > 0 || missing != 2 || explained == 0 {
			t.Errorf("%s: %d emitted, %v, %+v", name, len(report.Secrets), err, report.Findings)
		}
	}
}

func TestEtcdFilesServeOneCluster(t *testing.T) {
	options := bootstrap.ClusterAPIOptions{EmitSecrets: true, EtcdCACert: given(crt(etcdCA))}
	if _, err := checkLocal(
		t,
		external("")+swap(external(""), "prod", "test"),
		options,
	); err == nil ||
		!strings.Contains(err.Error(), "only one") {
		t.Errorf("two clusters: %v", err)
	}
	report, err := checkLocal(t, external("")+etcdSecrets(), options)
	expect(t, report, err, "info:secret-not-emitted info:will-be-generated")
}
