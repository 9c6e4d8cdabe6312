package capi

const (
	coreGroup         = "cluster.x-k8s.io"
	controlPlaneGroup = "controlplane.cluster.x-k8s.io"
	bootstrapGroup    = "bootstrap.cluster.x-k8s.io"

	clusterNameLabel  = "cluster.x-k8s.io/cluster-name"
	controlPlaneLabel = "cluster.x-k8s.io/control-plane"

	kindCluster       = "Cluster"
	kindClusterClass  = "ClusterClass"
	kindKCP           = "KubeadmControlPlane"
	kindKubeadmConfig = "KubeadmConfig"
	kindSecret        = "Secret"
)

// provider is who names and reads a cluster's Secrets.
type provider int

const (
	otherProvider provider = iota
	kubeadmProvider
	k3s
	rke2
)

// kindInfo says where a kind keeps what we read. The paths are the same from v1alpha3 to v1beta2.
type kindInfo struct {
	group    string
	provider provider
	// config is the path of the bootstrap config, which has files and users.
	config []string
	// machine is the path of a Machine's spec.
	machine []string
}

var (
	inSpec     = []string{"spec"}
	inTemplate = []string{"spec", "template", "spec"}
)

var kinds = map[string]kindInfo{
	kindCluster:         {group: coreGroup},
	kindClusterClass:    {group: coreGroup},
	"Machine":           {group: coreGroup, machine: inSpec},
	"MachineSet":        {group: coreGroup, machine: inTemplate},
	"MachineDeployment": {group: coreGroup, machine: inTemplate},
	"MachinePool":       {group: coreGroup, machine: inTemplate},

	kindKCP:                       {group: controlPlaneGroup, provider: kubeadmProvider, config: []string{"spec", "kubeadmConfigSpec"}},
	"KubeadmControlPlaneTemplate": {group: controlPlaneGroup, provider: kubeadmProvider, config: []string{"spec", "template", "spec", "kubeadmConfigSpec"}},
	kindKubeadmConfig:             {group: bootstrapGroup, provider: kubeadmProvider, config: inSpec},
	"KubeadmConfigTemplate":       {group: bootstrapGroup, provider: kubeadmProvider, config: inTemplate},

	"KThreesControlPlane":         {group: controlPlaneGroup, provider: k3s, config: []string{"spec", "kthreesConfigSpec"}},
	"KThreesControlPlaneTemplate": {group: controlPlaneGroup, provider: k3s, config: []string{"spec", "template", "spec", "kthreesConfigSpec"}},
	"KThreesConfig":               {group: bootstrapGroup, provider: k3s, config: inSpec},
	"KThreesConfigTemplate":       {group: bootstrapGroup, provider: k3s, config: inTemplate},

	"RKE2ControlPlane":         {group: controlPlaneGroup, provider: rke2, config: inSpec},
	"RKE2ControlPlaneTemplate": {group: controlPlaneGroup, provider: rke2, config: inTemplate},
	"RKE2Config":               {group: bootstrapGroup, provider: rke2, config: inSpec},
	"RKE2ConfigTemplate":       {group: bootstrapGroup, provider: rke2, config: inTemplate},
}

// fragmentPaths are where a document without a kind, cut from a control plane, may have its config.
var fragmentPaths = [][]string{
	{"spec", "template", "spec", "kubeadmConfigSpec"}, {"spec", "kubeadmConfigSpec"}, {"kubeadmConfigSpec"}, inTemplate, inSpec, {},
}
