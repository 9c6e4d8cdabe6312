// Package recovery works out which keys stored objects need, and where those are. On that rest
// Recover, ReadSnapshot and PruneBackups.
package recovery

import "github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"

// The terms of an examination.
type (
	Store       = decrypt.Store
	Candidate   = decrypt.Candidate
	Outcome     = decrypt.Outcome
	Group       = decrypt.Group
	Finding     = decrypt.Finding
	Examination = decrypt.Examination
	Examined    = decrypt.Examined
)

// Its outcomes and limits.
const (
	Opens, Named, Shadowed, Found, Lost = decrypt.Opens, decrypt.Named, decrypt.Shadowed, decrypt.Found, decrypt.Lost
	MaxPaths, OwnConfig                 = decrypt.MaxPaths, decrypt.OwnConfig
)

// Its steps.
var (
	Examine, Unshadow, examined = decrypt.Examine, decrypt.Unshadow, decrypt.Describe
)
