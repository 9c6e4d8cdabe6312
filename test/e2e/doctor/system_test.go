//go:build system

package doctor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestPromtoolAndAServerThatCouldNotStartAgain(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.Options{EncryptionConfig: testplane.EncryptionConfig(writeKey), AutomaticReload: true})
	harness.Must(t, c.plane.SeedSecrets(t.Context(), 0, 1))
	c.testWithPromtool()

	// The server reads its file again within a minute.
	harness.Must(t, os.WriteFile(c.plane.Servers[0].EncryptionConfigPath, []byte("not a config"), 0o600))
	harness.Eventually(t, func() error {
		if result := c.doctor(); !strings.Contains(result.Stdout, "fails to reload") {
			time.Sleep(5 * time.Second)
			return errors.New(result.String())
		}
		return nil
	})
	c.finds(1, check{"restart", "problem", "will not start again", "kubectl secrets status"})
}

// promtool is in Debian's package prometheus.
func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), "promtool", args...)
	command.Stdin = strings.NewReader(stdin)
	harness.Capture(t, command).Exits(0)
}

// testWithPromtool has promtool check the real output, and evaluate the shipped alerts on it.
func (c cluster) testWithPromtool() {
	promtool(c.T, c.doctor("-o=prometheus").Exits(0).Stdout, "check", "metrics")
	metrics := c.withAStranger().doctor("--all-contexts", "--max-key-age=1d", "-o=prometheus").Exits(2).Stdout
	promtool(c.T, metrics, "check", "metrics")

	rules, series := filepath.Join(harness.Root, "deploy/monitoring/alerts.yaml"), ""
	for line := range strings.Lines(metrics) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), "} "); ok {
			// promtool's clock starts in 1970.
			if strings.Contains(name, "doctor_timestamp") {
				value = "0"
			}
			series += fmt.Sprintf("{series: %q, values: %s+0x3100},", name+"}", value)
		}
	}
	firing := func(after, alert string, count int) string {
		return fmt.Sprintf(`{eval_time: %s, exp_samples: [{labels: "{}", value: %d}],
  expr: 'count(ALERTS{alertname="SecretsDoctor%s",alertstate="firing"}) or vector(0)'},`, after, count, alert)
	}
	test := filepath.Join(c.TempDir(), "test.yaml")
	harness.Must(c, os.WriteFile(test, fmt.Appendf(
		nil,
		`{rule_files: [%q], evaluation_interval: 2m, tests: [{interval: 1m, input_series: [%s], promql_expr_test: [%s]}]}`,
		rules,
		series,
		firing("2h", "Problem", 1)+firing("2h", "CannotReachCluster", 1)+firing("2h", "Warning", 0)+
			firing("2h", "NotRunning", 0)+firing("50h", "NotRunning", 2)+firing("50h", "Unchecked", 1),
	), 0o600))
	promtool(c.T, "", "check", "rules", rules)
	promtool(c.T, "", "test", "rules", test)
}
