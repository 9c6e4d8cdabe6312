package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// Plane starts a control plane that ends with the test.
func Plane(t testing.TB, options testplane.Options) *testplane.Plane {
	t.Helper()
	plane, err := start(t.Context(), options)
	Must(t, err)
	t.Cleanup(func() { Must(t, plane.Stop()) })
	return plane
}

func start(ctx context.Context, options testplane.Options) (*testplane.Plane, error) {
	options.Quick = true
	return testplane.Start(ctx, options)
}

var shared = struct {
	sync.Mutex
	planes map[string]*testplane.Plane
}{planes: map[string]*testplane.Plane{}}

// SharedPlane returns one plain control plane for all of a package's tests.
func SharedPlane(t testing.TB) *testplane.Plane {
	t.Helper()
	return SharedPlaneWith(t, testplane.Options{})
}

// SharedPlaneWith returns one control plane for all of a package's tests that give the same options.
// They must neither restart it nor change its config.
func SharedPlaneWith(t testing.TB, options testplane.Options) *testplane.Plane {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	key := fmt.Sprint(options)
	if shared.planes[key] == nil {
		plane, err := start(context.Background(), options)
		Must(t, err)
		shared.planes[key] = plane
	}
	return shared.planes[key]
}

func stopShared() (err error) {
	for _, plane := range shared.planes {
		err = errors.Join(err, plane.Stop())
	}
	return err
}

// Kubectl runs the real kubectl as cluster-admin and demands success.
func Kubectl(t testing.TB, plane *testplane.Plane, stdin string, args ...string) Result {
	t.Helper()
	args = append([]string{"--kubeconfig", plane.Kubeconfig, "--cache-dir", filepath.Join(plane.Dir, "cache")}, args...)
	// Cleanup functions call this after the test's context has ended.
	command := exec.CommandContext(context.WithoutCancel(t.Context()), plane.Kubectl(), args...)
	command.Stdin = strings.NewReader(stdin)
	return Capture(t, command).Exits(0)
}

// Namespace creates a namespace with a name of its own.
func Namespace(t testing.TB, plane *testplane.Plane) string {
	t.Helper()
	name := "test-" + rand.String(8)
	Must(t, plane.CreateNamespaces(t.Context(), name))
	return name
}

// As returns the kubeconfig of a new ServiceAccount that has only the named ClusterRoles.
func As(t testing.TB, plane *testplane.Plane, clusterRoles ...string) string {
	t.Helper()
	ctx, name := t.Context(), metav1.ObjectMeta{Name: "tester-" + rand.String(8)}
	accounts := plane.Client.CoreV1().ServiceAccounts("default")
	_, err := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: name}, metav1.CreateOptions{})
	Must(t, err)
	for _, role := range clusterRoles {
		_, err = plane.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: name.Name + "-" + role},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "default", Name: name.Name}},
		}, metav1.CreateOptions{})
		Must(t, err)
		awaitRole(t, plane, "system:serviceaccount:default:"+name.Name, role)
	}
	token, err := accounts.CreateToken(ctx, name.Name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	Must(t, err)
	kubeconfig, err := plane.WriteKubeconfig(plane.Config.Host, token.Status.Token)
	Must(t, err)
	return kubeconfig
}

// awaitRole waits for the authorizer, which learns of roles and bindings through watches.
func awaitRole(t testing.TB, plane *testplane.Plane, user, clusterRole string) {
	t.Helper()
	role, err := plane.Client.RbacV1().ClusterRoles().Get(t.Context(), clusterRole, metav1.GetOptions{})
	Must(t, err)
	rule := role.Rules[slices.IndexFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return rule.Resources != nil })]
	question := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb:     rule.Verbs[0],
			Group:    rule.APIGroups[0],
			Resource: rule.Resources[0],
			Name:     cmp.Or(rule.ResourceNames...),
		},
	}}
	Eventually(t, func() error {
		answer, err := plane.Client.AuthorizationV1().
			SubjectAccessReviews().
			Create(t.Context(), question, metav1.CreateOptions{})
		if err == nil && !answer.Status.Allowed {
			return fmt.Errorf("%s does not have the role %s", user, clusterRole)
		}
		return err
	})
}

// Completion runs the plugin's completion until it offers something. It gives up silently on a slow server.
func Completion(t testing.TB, kubeconfig string, words ...string) (result Result) {
	t.Helper()
	Eventually(t, func() error {
		result = Run(t, kubeconfig, append([]string{"__complete"}, words...)...)
		if strings.HasPrefix(result.Stdout, ":") {
			return fmt.Errorf("nothing is offered: %s", result)
		}
		return nil
	})
	return result
}

// Eventually polls check until it returns nil. The limit is generous: it only ends a
// test that is failing.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	var last error
	met := func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}
	// Cleanup functions call this after the test's context has ended.
	ctx := context.WithoutCancel(t.Context())
	if wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 3*time.Minute, true, met) != nil {
		t.Fatal(last)
	}
}
