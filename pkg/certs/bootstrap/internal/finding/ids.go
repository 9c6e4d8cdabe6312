package finding

// ID names a kind of finding. Scripts match on it, so it never changes.
type ID string

// IDs has every ID.
var IDs []ID

func define(id ID) ID {
	IDs = append(IDs, id)
	return id
}

// The input as a whole.
var (
	InputUnreadable       = define("input-unreadable")
	ObjectClash           = define("object-clash")
	KustomizationNotBuilt = define("kustomization-not-built")
	NamespaceMissing      = define("namespace-missing")
	NothingChecked        = define("nothing-checked")
	MaterialUnchecked     = define("material-unchecked")
)

// Certificates and keys, wherever they are.
var (
	Empty             = define("empty")
	Placeholder       = define("placeholder")
	Base64Twice       = define("base64-twice")
	Swapped           = define("swapped")
	KeyEncrypted      = define("key-encrypted")
	Unparsable        = define("unparsable")
	PEMForm           = define("pem-form")
	KeyType           = define("key-type")
	KeyWeak           = define("key-weak")
	KeyMismatch       = define("key-mismatch")
	NotCA             = define("not-a-ca")
	CABundle          = define("ca-bundle")
	WrongIssuer       = define("wrong-issuer")
	WrongUsage        = define("wrong-usage")
	Expired           = define("expired")
	NotYetValid       = define("not-yet-valid")
	ExpiresSoon       = define("expires-soon")
	ValueUnknown      = define("value-unknown")
	WillBeGenerated   = define("will-be-generated")
	KubeconfigInvalid = define("kubeconfig-invalid")
	KubeconfigCA      = define("kubeconfig-ca-mismatch")
	CAShared          = define("ca-shared")
	JoinInvalid       = define("join-invalid")
	JoinUnverified    = define("join-unverified")
	EncryptionConfig  = define("encryption-config-invalid")
	FileNotMounted    = define("file-not-mounted")
	FileUnused        = define("file-unused")
)

// Cluster API.
var (
	SecretMissing        = define("secret-missing")
	SecretUnseen         = define("secret-unseen")
	SecretNearMiss       = define("secret-near-miss")
	SecretKeyMissing     = define("secret-key-missing")
	SecretInvalid        = define("secret-invalid")
	SecretLabel          = define("secret-label")
	SecretEmitted        = define("secret-emitted")
	SecretNotEmitted     = define("secret-not-emitted")
	CAReplacement        = define("ca-replacement")
	CAHashMismatch       = define("ca-hash-mismatch")
	ClusterDeleting      = define("cluster-deleting")
	BootstrapData        = define("bootstrap-data-invalid")
	KubeconfigNotRenewed = define("kubeconfig-not-renewed")
	FileNotConsulted     = define("file-not-consulted")
	FileOverridesSecret  = define("file-overrides-secret")
	FileEncoding         = define("file-encoding")
	FileTooLarge         = define("file-too-large")
	FieldConflict        = define("field-conflict")
	ClusterNameUnknown   = define("cluster-name-unknown")
	ReferenceUnresolved  = define("reference-unresolved")
	ControlPlaneUnknown  = define("control-plane-unknown")
	PatchUndetermined    = define("patch-undetermined")
)

// External etcd.
var (
	EtcdConfig          = define("etcd-config")
	EtcdCAKey           = define("etcd-ca-key")
	EtcdReachable       = define("etcd-reachable")
	EtcdUnreachable     = define("etcd-unreachable")
	EtcdServerUntrusted = define("etcd-server-untrusted")
	EtcdClientRejected  = define("etcd-client-rejected")
	EtcdUnexpectedReply = define("etcd-unexpected-reply")
	EtcdNotProbed       = define("etcd-not-probed")
)

// A kubeadm PKI folder.
var (
	FileMissing  = define("file-missing")
	FileUnseen   = define("file-unseen")
	ExternalCA   = define("external-ca")
	NameMissing  = define("name-missing")
	WrongSubject = define("wrong-subject")
	KeyExposed   = define("key-exposed")
	NodeRole     = define("node-role")
	NodeMismatch = define("node-mismatch")
	OldAddress   = define("old-address")
	KeysNotRead  = define("keys-not-read")
)

// kOps.
var (
	KopsGenerated           = define("kops-ca-generated")
	KopsManaged             = define("kops-ca-managed")
	KopsLive                = define("kops-ca-live")
	KopsOriginUnknown       = define("kops-ca-origin-unknown")
	KopsPhantomRemoval      = define("kops-phantom-removal")
	KopsDockerConfigRemoval = define("kops-dockerconfig-removal")
	KopsReplacement         = define("kops-ca-replacement")
	KopsReissued            = define("kops-ca-reissued")
	KopsReformatted         = define("kops-ca-reformatted")
	KopsIncomplete          = define("kops-ca-incomplete")
	KopsUsages              = define("kops-ca-usages")
	KopsRotating            = define("kops-rotating")
	KopsRotationFlattened   = define("kops-rotation-flattened")
	KopsDrifted             = define("kops-drifted")
	KopsStaleState          = define("kops-stale-state")
	KopsDestroyed           = define("kops-cluster-destroyed")
	KopsKeyset              = define("kops-keyset")
	KopsUpdatePending       = define("kops-update-pending")
	KopsSecret              = define("kops-secret")
	KopsStoreElsewhere      = define("kops-store-elsewhere")
)
