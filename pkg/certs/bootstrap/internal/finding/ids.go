package finding

// ID names a kind of finding. Scripts match on it, so it never changes.
type ID string

// Certificates and keys, wherever they are.
const (
	Empty             ID = "empty"
	Placeholder       ID = "placeholder"
	Base64Twice       ID = "base64-twice"
	Swapped           ID = "swapped"
	KeyEncrypted      ID = "key-encrypted"
	Unparsable        ID = "unparsable"
	PEMForm           ID = "pem-form"
	KeyType           ID = "key-type"
	KeyWeak           ID = "key-weak"
	KeyMismatch       ID = "key-mismatch"
	NotCA             ID = "not-a-ca"
	CABundle          ID = "ca-bundle"
	WrongIssuer       ID = "wrong-issuer"
	WrongUsage        ID = "wrong-usage"
	Expired           ID = "expired"
	NotYetValid       ID = "not-yet-valid"
	ExpiresSoon       ID = "expires-soon"
	ValueUnknown      ID = "value-unknown"
	WillBeGenerated   ID = "will-be-generated"
	KubeconfigInvalid ID = "kubeconfig-invalid"
	KubeconfigCA      ID = "kubeconfig-ca-mismatch"
)

// Cluster API.
const (
	SecretMissing        ID = "secret-missing"
	SecretUnseen         ID = "secret-unseen"
	SecretNearMiss       ID = "secret-near-miss"
	SecretKeyMissing     ID = "secret-key-missing"
	SecretInvalid        ID = "secret-invalid"
	SecretLabel          ID = "secret-label"
	SecretEmitted        ID = "secret-emitted"
	SecretNotEmitted     ID = "secret-not-emitted"
	CAReplacement        ID = "ca-replacement"
	CAHashMismatch       ID = "ca-hash-mismatch"
	KubeconfigNotRenewed ID = "kubeconfig-not-renewed"
	FileNotConsulted     ID = "file-not-consulted"
	FileOverridesSecret  ID = "file-overrides-secret"
	FileEncoding         ID = "file-encoding"
	FileTooLarge         ID = "file-too-large"
	FieldConflict        ID = "field-conflict"
	ClusterNameUnknown   ID = "cluster-name-unknown"
	ReferenceUnresolved  ID = "reference-unresolved"
	ControlPlaneUnknown  ID = "control-plane-unknown"
	PatchUndetermined    ID = "patch-undetermined"
)

// External etcd.
const (
	EtcdConfig          ID = "etcd-config"
	EtcdCAKey           ID = "etcd-ca-key"
	EtcdReachable       ID = "etcd-reachable"
	EtcdUnreachable     ID = "etcd-unreachable"
	EtcdServerUntrusted ID = "etcd-server-untrusted"
	EtcdClientRejected  ID = "etcd-client-rejected"
	EtcdUnexpectedReply ID = "etcd-unexpected-reply"
	EtcdNotProbed       ID = "etcd-not-probed"
)

// A kubeadm PKI folder.
const (
	FileMissing ID = "file-missing"
	FileUnseen  ID = "file-unseen"
	ExternalCA  ID = "external-ca"
	NameMissing ID = "name-missing"
)

// kOps.
const (
	KopsGenerated           ID = "kops-ca-generated"
	KopsManaged             ID = "kops-ca-managed"
	KopsLive                ID = "kops-ca-live"
	KopsOriginUnknown       ID = "kops-ca-origin-unknown"
	KopsPhantomRemoval      ID = "kops-phantom-removal"
	KopsDockerConfigRemoval ID = "kops-dockerconfig-removal"
	KopsReplacement         ID = "kops-ca-replacement"
	KopsReissued            ID = "kops-ca-reissued"
	KopsReformatted         ID = "kops-ca-reformatted"
	KopsIncomplete          ID = "kops-ca-incomplete"
	KopsUsages              ID = "kops-ca-usages"
	KopsRotating            ID = "kops-rotating"
	KopsRotationFlattened   ID = "kops-rotation-flattened"
	KopsDrifted             ID = "kops-drifted"
	KopsStaleState          ID = "kops-stale-state"
	KopsDestroyed           ID = "kops-cluster-destroyed"
	KopsKeyset              ID = "kops-keyset"
	KopsUpdatePending       ID = "kops-update-pending"
	KopsSecret              ID = "kops-secret"
	KopsStoreElsewhere      ID = "kops-store-elsewhere"
)
