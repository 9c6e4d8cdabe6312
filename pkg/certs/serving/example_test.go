package serving_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net/http/httptest"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/problem"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func Example() {
	ctx := context.Background()
	// A throwaway cluster, a certificate, and a server that has loaded it.
	cluster, err := testplane.Start(ctx, testplane.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = cluster.Stop() }()
	pair := testcert.SelfSigned("shop", testcert.Hosts("shop.example"))
	server := httptest.NewUnstartedServer(nil)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair.TLS()}}
	server.StartTLS()
	defer server.Close()

	report, err := serving.Sync(ctx, cluster.Config, serving.Options{
		Secret:    types.NamespacedName{Name: "shop-tls"},
		Files:     []serving.File{{Name: "tls.crt", Data: pair.CertPEM()}, {Name: "tls.key", Data: pair.KeyPEM()}},
		Create:    true,
		Addresses: []string{server.Listener.Addr().String()},
	})
	fmt.Println("verified:", report.Verified, err)

	// Without options, Check audits the whole cluster. Nothing there says who serves the Secret.
	report, err = serving.Check(ctx, cluster.Config, serving.CheckOptions{})
	fmt.Println("ok:", report.OK(), report.Unverified, err)

	// A refusal is about what was asked. Any other error means that the work could not run.
	_, err = serving.Sync(ctx, cluster.Config, serving.Options{
		Secret: types.NamespacedName{Name: "shop-tls"},
		Files:  []serving.File{{Name: "tls.crt", Data: testcert.SelfSigned("another").CertPEM()}},
	})
	fmt.Println("refused:", problem.IsRefusal(err), problem.Hints(err))
	// Output:
	// verified: true <nil>
	// ok: true [no handshake showed the certificate] <nil>
	// refused: true [pass the certificate's key with --key]
}
