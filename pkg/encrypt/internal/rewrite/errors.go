package rewrite

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// The server reports a failed read as a plain 500, so only the text tells the cause. With
// AllowUnsafeMalformedObjectDeletion, on from 1.37, it also calls every such object corrupt,
// even while a KMS is merely down. So only the innermost cause counts.
var (
	kmsText = regexp.MustCompile(
		`failed to decrypt DEK|not transformable.*rpc error|rpc error.*no matching prefix found`)
	noProviderText = regexp.MustCompile(`no matching prefix found`)
	noKeyText      = regexp.MustCompile(
		`no matching key was found|invalid padding|invalid PKCS7|message authentication failed|` +
			`output array was not large enough|identity transformer tried to read encrypted data|` +
			`not a multiple of the block size|stored data was shorter than`,
	)
	undecodableText = regexp.MustCompile(`object not decodable`)
	storageKey      = regexp.MustCompile(`key "(/[^"]+)"`)
)

// readFault is why a server could not read an object from storage.
type readFault int

const (
	noReadFault readFault = iota
	kmsFailed
	noProvider
	noKey
	undecodable
)

func readFaultIn(message string) readFault {
	switch {
	case kmsText.MatchString(message):
		return kmsFailed
	case noKeyText.MatchString(message):
		return noKey
	case noProviderText.MatchString(message):
		return noProvider
	case undecodableText.MatchString(message):
		return undecodable
	}
	return noReadFault
}

// readFaultOf goes by all the objects that an error names. While a KMS fails for one, nothing is final.
func readFaultOf(err error) readFault {
	status, _ := statusOf(err)
	if status.Code != http.StatusInternalServerError {
		return noReadFault
	}
	messages := []string{status.Message}
	for _, cause := range storageCauses(status) {
		messages = append(messages, cause.Message)
	}
	return readFaultIn(strings.Join(messages, "\n"))
}

func (f readFault) undecryptable() bool { return f == noProvider || f == noKey }

func (f readFault) fix() problem.Advice {
	help := problem.Help("recovery")
	switch f {
	case kmsFailed:
		return problem.Sayf(
			"the KMS plugin is down, or has lost its access to the key; delete nothing, mend that, and try again")
	case noProvider:
		return problem.Advise("either it is stored as plaintext and the config lacks the provider identity, "+
			"or the config lacks its key; add identity last, or restore that key from a backup", help)
	case noKey:
		return problem.Advise("it is stored under a key that the servers do not have, or do not use for its resource; "+
			"restore that key from a backup", help)
	case undecodable:
		return problem.Advise(
			"a newer API server wrote it, or its key was replaced by another of the same name, or it is damaged", help)
	}
	return problem.Advice{}
}

// A server that is starting forbids what it will allow once it has read its roles and namespaces.
var startingText = regexp.MustCompile(`cannot (get|patch|list) resource|not yet ready to handle request`)

func statusOf(err error) (metav1.Status, bool) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.ErrStatus, true
	}
	return metav1.Status{}, false
}

// storageCauses returns the objects that a failed list names, each with its path in etcd as the Field.
func storageCauses(status metav1.Status) (causes []metav1.StatusCause) {
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			if strings.HasPrefix(cause.Field, "/") {
				causes = append(causes, cause)
			}
		}
	}
	if match := storageKey.FindStringSubmatch(status.Message); match != nil && causes == nil {
		return []metav1.StatusCause{{Field: match[1], Message: status.Message}}
	}
	return causes
}

// withInnerCause adds the cause of a failed list, which some releases leave out of its message.
func withInnerCause(err error) error {
	status, _ := statusOf(err)
	if causes := storageCauses(status); causes != nil && !strings.Contains(status.Message, causes[0].Message) {
		return fmt.Errorf("%w: %s", err, causes[0].Message)
	}
	return err
}

// Failure is an object that is not proven or, without a Name, a list that failed.
type Failure struct {
	Resource        schema.GroupResource
	Namespace, Name string
	Reason          string
	Fix             problem.Advice
	// Undecryptable is set if the server has no key or provider for the object. A KMS that fails is not that.
	Undecryptable bool
	// Undecodable is set if what it decrypted is no object, as happens with another key of the same name.
	Undecodable bool
	// StopsList is set if a list failed, so that other objects went unseen.
	StopsList bool
}

func objectFailure(o Object, err error) Failure {
	fault := readFaultOf(err)
	f := Failure{
		Resource: o.Resource.GroupResource(), Namespace: o.Namespace, Name: o.Name,
		Reason: err.Error(), Fix: fault.fix(), Undecryptable: fault.undecryptable(), Undecodable: fault == undecodable,
	}
	switch {
	case f.Undecryptable:
		f.Reason = fmt.Sprintf("cannot be decrypted (%v)", err)
	case names(err, "namespaces", o.Namespace):
		f.Reason = "it outlived its Namespace, so the server refuses to update it"
		f.Fix = problem.Advise("make the Namespace, then try again",
			problem.Kubectl("create", "namespace", o.Namespace))
	}
	return f
}

// ListFailures names the objects that a list failed on, as far as its error does.
func ListFailures(resource schema.GroupResource, err error) (failures []Failure) {
	fault := readFaultOf(err)
	list := Failure{
		Resource: resource, Reason: "cannot be listed: " + err.Error(),
		Fix: fault.fix(), Undecryptable: fault.undecryptable(), Undecodable: fault == undecodable, StopsList: true,
	}
	if !list.Undecryptable {
		return []Failure{list}
	}
	status, _ := statusOf(err)
	for _, cause := range storageCauses(status) {
		object := list
		_, object.Name, _ = strings.Cut(cause.Field, "/"+resource.Resource+"/")
		if namespace, name, namespaced := strings.Cut(object.Name, "/"); namespaced {
			object.Namespace, object.Name = namespace, name
		}
		object.Reason = fmt.Sprintf("cannot be decrypted, which stops the list (%s)", cause.Message)
		object.Fix = cmp.Or(readFaultIn(cause.Message), fault).fix()
		failures = append(failures, object)
	}
	if failures == nil {
		list.Reason = fmt.Sprintf("an object cannot be decrypted (%v)", err)
		return []Failure{list}
	}
	return failures
}

// names reports whether a 404 is about this very object, rather than about its
// namespace or a resource that is no longer served.
func names(err error, resource, name string) bool {
	status, ok := statusOf(err)
	return ok && status.Reason == metav1.StatusReasonNotFound && status.Details != nil &&
		status.Details.Kind == resource && status.Details.Name == name && !apierrors.IsUnexpectedServerError(err)
}

// OutOfSpace explains an error that means etcd is full, and returns nil for any other.
func OutOfSpace(err error) error {
	if err == nil || !strings.Contains(err.Error(), "database space exceeded") {
		return nil
	}
	etcdctl := func(args ...string) problem.Command { return problem.Shell(append([]string{"etcdctl"}, args...)...) }
	return problem.Refusef("etcd is out of space: each rewrite keeps the old value until it is compacted").
		Then("find the revision", etcdctl("endpoint", "status", "-w", "json")).
		Then("free the space", etcdctl("compact", "REVISION").And(etcdctl("defrag", "--cluster")).And(etcdctl("alarm", "disarm"))).
		Hintf("then run the same command again; what is already rewritten takes no more space")
}

// outageAttempts span about 20 s of backoff.
const outageAttempts = 12

// attemptsAllowed is how often one request may fail while the server is serving others.
func attemptsAllowed(err error) int {
	status, ok := statusOf(err)
	switch fault := readFaultOf(err); {
	case fault.undecryptable(), fault == undecodable:
		return 1
	case strings.Contains(status.Message, "admission webhook") && status.Code != http.StatusTooManyRequests:
		return 1
	case strings.Contains(status.Message, "failed calling webhook"):
		return 4
	case status.Code == http.StatusForbidden && startingText.MatchString(status.Message):
		return 10
	case !ok,
		status.Code >= http.StatusInternalServerError,
		status.Code == http.StatusConflict,
		status.Code == http.StatusRequestTimeout:
		return outageAttempts
	case status.Code == http.StatusTooManyRequests:
		return 1000
	case status.Code == http.StatusUnauthorized:
		// A credential plugin renews an expired token after the first 401.
		return outageAttempts
	}
	return 1
}

// isOutage reports whether an error may say nothing about the request that met it.
func isOutage(err error) bool { return attemptsAllowed(err) >= outageAttempts }
