package location

import (
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// k3s and RKE2 keep this name below any --data-dir.
var supervisedPath = regexp.MustCompile(`/server/cred/encryption-config\.json$`)

// CheckWritable refuses a location that cannot take an edit, by any of its paths. Under k3s and RKE2, an
// outside edit loses the key at the next restart.
func CheckWritable(l Location, paths ...string) error {
	if c, ok := l.(command); ok {
		return c.checkWritable()
	}
	for _, path := range paths {
		if path = filepath.ToSlash(path); !supervisedPath.MatchString(path) {
			continue
		}
		program := "k3s"
		if strings.Contains(path, "rke2") {
			program = "rke2"
		}
		return problem.Refusef("%s belongs to %s, which restores it from its datastore at the next restart: "+
			"a key added here would be lost", l, program).
			Hintf("use --encryption-config %s://%s --supervisor-token-file %s", program, l.Host(),
				supervisedPath.ReplaceAllString(path, "/server/token"))
	}
	return nil
}
