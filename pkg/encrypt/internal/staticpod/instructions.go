package staticpod

import "strings"

// Instructions tell a user what to add to a manifest and to kubeadm's record, which may be empty,
// for the config at that path of a node.
func Instructions(record, file string) (lines []string) {
	add := func(heading, text string) {
		lines = append(lines, heading)
		for line := range strings.Lines(text) {
			lines = append(lines, "  "+strings.TrimSuffix(line, "\n"))
		}
	}
	add("Restart each API server with the flags below. "+
		"For a static Pod, add these lines to "+ManifestPath+", one node at a time:", manifestLines(file))
	add(
		"On kubeadm, also add these to the ClusterConfiguration in the "+
			"ConfigMap kube-system/"+KubeadmConfig+", or an upgrade drops the flags:",
		configurationLines(record, SetupFor(file)),
	)
	return lines
}

func manifestLines(file string) string {
	d, _ := parseDocument([]byte("spec: {containers: [{name: " + containerName + "}]}"))
	addToManifest(d, 0, "command", SetupFor(file), volumeName(nil))
	return d.String()
}

// configurationLines are in the version of the record.
func configurationLines(record string, setup Setup) string {
	_, c, _ := parseConfiguration(record)
	d, _ := parseDocument([]byte("apiServer:"))
	addToConfiguration(d, clusterConfiguration{APIVersion: c.APIVersion, CertificatesDir: c.CertificatesDir}, setup)
	return d.String()
}
