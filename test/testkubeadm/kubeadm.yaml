{{- if .First}}
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: {{.Token}}}]
certificateKey: "{{.CertificateKey}}"
localAPIEndpoint: {advertiseAddress: {{.IP}}}
skipPhases: [preflight, addon]
{{- else}}
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: "{{.Endpoint}}", token: {{.Token}}, unsafeSkipCAVerification: true}
controlPlane:
  certificateKey: "{{.CertificateKey}}"
  localAPIEndpoint: {advertiseAddress: {{.IP}}}
skipPhases: [preflight]
{{- end}}
patches: {directory: /run/patches}
timeouts:
  controlPlaneComponentHealthCheck: 15m
  discovery: 15m
  etcdAPICall: 10m
  kubeletHealthCheck: 15m
  kubernetesAPICall: 10m
  tlsBootstrap: 15m
{{- if .First}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v{{.Version}}
controlPlaneEndpoint: "{{.Endpoint}}"
encryptionAlgorithm: ECDSA-P256
{{- if .Encrypted}}
apiServer:
  extraArgs:
    - {name: encryption-provider-config, value: {{.ConfigPath}}}
    {{- if .AutomaticReload}}
    - {name: encryption-provider-config-automatic-reload, value: "true"}
    {{- end}}
  extraVolumes:
    - {name: encryption, hostPath: {{.ConfigDir}}, mountPath: {{.ConfigDir}}, readOnly: true, pathType: Directory}
{{- end}}
etcd:
  local:
    # kubeadm chooses etcd's flags by the tag.
    imageTag: 3.7.0-0
    # No member loses an election because the machine is busy.
    extraArgs: [{name: heartbeat-interval, value: "500"}, {name: election-timeout, value: "10000"}]
# A lone node holds no elections: its controllers would exit whenever the API server is away.
controllerManager:
  extraArgs:
    - {name: leader-elect, value: "{{.Elections}}"}
    - {name: node-monitor-grace-period, value: 30m}
    # Expired bootstrap tokens are left for prune-orphans to find.
    - {name: controllers, value: "*,bootstrapsigner"}
scheduler:
  extraArgs:
    - {name: leader-elect, value: "{{.Elections}}"}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# The machine's cgroups, swap, disk and resolver are not the kubelet's to manage.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
evictionHard: {imagefs.available: 0%, nodefs.available: 0%}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
resolvConf: ""
{{- end}}
