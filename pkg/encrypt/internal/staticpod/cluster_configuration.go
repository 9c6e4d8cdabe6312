package staticpod

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// trustDirs are mounted by kubeadm itself, on a node that has them.
var trustDirs = []string{
	"/etc/ssl/certs",
	"/etc/pki/ca-trust",
	"/etc/pki/tls/certs",
	"/etc/ca-certificates",
	"/usr/share/ca-certificates",
	"/usr/local/share/ca-certificates",
}

// clusterConfiguration has the fields that matter here.
type clusterConfiguration struct {
	APIVersion      string `yaml:"apiVersion"`
	CertificatesDir string `yaml:"certificatesDir"`
	APIServer       struct {
		ExtraArgs    extraArgs `yaml:"extraArgs"`
		ExtraVolumes []struct {
			Name      string `yaml:"name"`
			HostPath  string `yaml:"hostPath"`
			MountPath string `yaml:"mountPath"`
		} `yaml:"extraVolumes"`
	} `yaml:"apiServer"`
}

// extraArgs are a map until v1beta3, and then a list.
type extraArgs map[string]string

func (e *extraArgs) UnmarshalYAML(node *yaml.Node) error {
	*e = extraArgs{}
	if node.Kind != yaml.SequenceNode {
		return node.Decode((*map[string]string)(e))
	}
	var args []struct{ Name, Value string }
	err := node.Decode(&args)
	for _, arg := range args {
		(*e)[arg.Name] = arg.Value
	}
	return err
}

func parseConfiguration(text string) (d document, c clusterConfiguration, err error) {
	d, err = parseDocument([]byte(text))
	if err == nil {
		err = d.root.Decode(&c)
	}
	if err != nil {
		err = fmt.Errorf("the ClusterConfiguration in %s cannot be read: %w", KubeadmConfig, err)
	}
	return d, c, err
}

func (c clusterConfiguration) mounts(setup Setup) bool {
	recorded := c.onNode(setup.ConfigFlag)
	return recorded != "" && recorded == setup.Mount.onNode(setup.ConfigFlag)
}

// onNode returns the node's path for one in the API server's container, or nothing if no mount leads there.
func (c clusterConfiguration) onNode(file string) string {
	var mounts []Mount
	for _, dir := range append([]string{path.Clean(cmp.Or(c.CertificatesDir, "/etc/kubernetes/pki"))}, trustDirs...) {
		mounts = append(mounts, Mount{HostPath: dir, MountPath: dir})
	}
	for _, volume := range c.APIServer.ExtraVolumes {
		mounts = append(mounts, Mount{HostPath: path.Clean(volume.HostPath), MountPath: path.Clean(volume.MountPath)})
	}
	return mountOf(mounts, file).onNode(file)
}

// RecordedPath is where a manifest that kubeadm renders has a node keep the config, if anywhere.
func RecordedPath(text string) string {
	_, c, _ := parseConfiguration(text)
	return c.onNode(path.Clean(c.APIServer.ExtraArgs[ConfigFlag]))
}

// CertificatesDir returns that field of a ClusterConfiguration, if it has one.
func CertificatesDir(text string) string {
	_, c, _ := parseConfiguration(text)
	return c.CertificatesDir
}

// Unrecorded names the part of a setup that kubeadm would leave out of a new manifest, if any.
func Unrecorded(text string, setup Setup) (string, error) {
	_, c, err := parseConfiguration(text)
	switch {
	case err != nil:
		return "", err
	case path.Clean(c.APIServer.ExtraArgs[ConfigFlag]) != setup.ConfigFlag:
		return setup.flags()[0], nil
	case !c.mounts(setup):
		return "the mount of " + setup.Mount.HostPath, nil
	}
	return "", nil
}

// OtherUnrecordedMounts returns the node's folders, beside the config's, that kubeadm would no longer mount.
func OtherUnrecordedMounts(text string, server Server) (dirs []string) {
	_, c, err := parseConfiguration(text)
	for _, mount := range server.Mounts {
		if err == nil && mount.HostPath != "" && mount != server.Mount &&
			!c.mounts(Setup{ConfigFlag: mount.MountPath, Mount: mount}) {
			dirs = append(dirs, mount.HostPath)
		}
	}
	return dirs
}

func addToConfiguration(d document, c clusterConfiguration, setup Setup) {
	wanted := [][2]string{{ConfigFlag, setup.ConfigFlag}}
	if setup.AutomaticReload {
		wanted = append(wanted, [2]string{ReloadFlag, "true"})
	}
	for _, arg := range wanted {
		name, value := arg[0], arg[1]
		switch {
		case c.APIServer.ExtraArgs[name] == value:
		case strings.HasSuffix(c.APIVersion, "/v1beta3"):
			*at(d.top(), yaml.ScalarNode, "apiServer", "extraArgs", name) = *scalar(value)
		default:
			args := at(d.top(), yaml.SequenceNode, "apiServer", "extraArgs")
			args.Content = slices.DeleteFunc(args.Content,
				func(item *yaml.Node) bool { n := fieldOf(item, "name"); return n != nil && n.Value == name })
			appendObject(args, field("name", name), field("value", value))
		}
	}
	if c.mounts(setup) {
		return
	}
	var taken []string
	for _, volume := range c.APIServer.ExtraVolumes {
		taken = append(taken, volume.Name)
	}
	pathType := "DirectoryOrCreate"
	if setup.Mount.MountPath == setup.ConfigFlag {
		pathType = "File"
	}
	appendObject(
		at(d.top(), yaml.SequenceNode, "apiServer", "extraVolumes"),
		field("hostPath", setup.Mount.HostPath),
		field("mountPath", setup.Mount.MountPath),
		field("name", volumeName(taken)),
		field("pathType", pathType),
		readOnly(),
	)
}

func editConfiguration(text string, setup Setup) (string, error) {
	d, c, err := parseConfiguration(text)
	if err != nil {
		return "", err
	}
	for _, volume := range c.APIServer.ExtraVolumes {
		if path.Clean(volume.MountPath) == setup.Mount.MountPath && !c.mounts(setup) {
			return "", fmt.Errorf("%s mounts %s at %s, where the API servers have %s", KubeadmConfig, volume.HostPath,
				volume.MountPath, setup.Mount.HostPath)
		}
	}
	addToConfiguration(d, c, setup)
	if missing, err := Unrecorded(d.String(), setup); err != nil || missing != "" {
		return "", errors.New(
			"the ClusterConfiguration in " + KubeadmConfig + " has a form that cannot be edited safely")
	}
	return d.String(), nil
}
