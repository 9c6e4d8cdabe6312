package bootstrap_test

import (
	"maps"
	"testing"
)

// The end-to-end tests have the folders that kubeadm itself writes. These are the ones that people make.
func TestPartialPKIFolders(t *testing.T) {
	server := ca.Issue("apiserver", apiServerHosts)
	nameless, client, admin := ca.Issue(
		"apiserver",
	), ca.Issue(
		"client",
		in("system:masters"),
	), kubeconfig(
		ca,
		ca.Issue("admin", in("system:masters")),
	)
	externalCA := tree{
		"pki/ca.key":                       "",
		"pki/apiserver.crt":                crt(server),
		"pki/apiserver.key":                key(server),
		"pki/sa.key":                       key(ca),
		"pki/sa.pub":                       crt(ca),
		"pki/apiserver-kubelet-client.crt": crt(client),
		"pki/apiserver-kubelet-client.key": key(client),
	}
	withKubeconfigs := tree{
		"admin.conf":     admin,
		"kubelet.conf":   kubeconfig(ca, kubelet),
		"scheduler.conf": kubeconfig(ca, otherCA.Issue("system:kube-scheduler")),
	}
	maps.Copy(withKubeconfigs, externalCA)
	for name, c := range map[string]struct {
		// changes are made to a folder with the CA's pair; "" removes a file.
		changes tree
		want    string
	}{
		"a CA alone":         {nil, ""},
		"a key alone":        {tree{"pki/ca.crt": ""}, "error:file-missing"},
		"half a leaf":        {tree{"pki/apiserver.key": key(server)}, "error:file-missing"},
		"half of sa":         {tree{"pki/sa.key": key(ca)}, "error:file-missing"},
		"without names":      {tree{"pki/apiserver.crt": crt(nameless), "pki/apiserver.key": key(nameless)}, "error:name-missing unverified:file-unseen"},
		"external etcd":      {tree{"pki/etcd/ca.crt": crt(etcdCA), "pki/apiserver-etcd-client.crt": crt(etcdClient), "pki/apiserver-etcd-client.key": key(etcdClient)}, "info:external-ca"},
		"its CA elsewhere":   {tree{"pki/apiserver-etcd-client.crt": crt(etcdClient), "pki/apiserver-etcd-client.key": key(etcdClient)}, "unverified:file-unseen"},
		"its client missing": {tree{"pki/etcd/ca.crt": crt(etcdCA)}, "info:external-ca error:file-missing error:file-missing"},
		"external CA":        {externalCA, "info:external-ca unverified:file-unseen"},
		"some kubeconfigs":   {withKubeconfigs, "info:external-ca error:wrong-issuer error:file-missing warning:file-missing"},
	} {
		t.Run(name, func(t *testing.T) {
			files := tree{"pki/ca.crt": crt(ca), "pki/ca.key": key(ca)}
			maps.Copy(files, c.changes)
			maps.DeleteFunc(files, func(_, content string) bool { return content == "" })
			report, err := checkNodes(t, "", files)
			expect(t, report, err, c.want+" info:will-be-generated")
		})
	}
}
