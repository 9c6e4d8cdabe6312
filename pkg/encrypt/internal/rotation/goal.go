package rotation

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Command is one of the plugin's commands for encryption at rest.
type Command string

// The commands that write.
const (
	Prepare      Command = "prepare"
	Rotate       Command = "rotate"
	Reencrypt    Command = "reencrypt"
	RotateKeys   Command = "rotate-keys"
	Enable       Command = "enable"
	Disable      Command = "disable"
	Recover      Command = "recover"
	PruneBackups Command = "prune-backups"
	Backup       Command = "backup"
)

// Goal is what the user asked for. The fields mirror the flags.
type Goal struct {
	Command Command
	DryRun  bool
	Editor  Editor

	Provider config.Provider
	// Promote is the key that Rotate promotes in place of the prepared one.
	Promote string
	// NewKeyName and NewKeySecret, in base64, replace a generated name and random bytes.
	NewKeyName, NewKeySecret string
	MinKeyAge                time.Duration
	// Resources are for Enable, and for Reencrypt without a config. They are Secrets unless ResourcesGiven.
	Resources      []schema.GroupResource
	ResourcesGiven bool

	KeepOldKeys, Narrowed, RewriteAll bool
	SkipReadBack, HasEtcd             bool
	AllowUnserved, AllowManaged       bool
	AssumeLoaded, Wait                bool
	WaitTimeout                       time.Duration

	// Snapshots are files that the config, or for PruneBackups the backups that stay, must open.
	Snapshots []string
	// OlderThan is the age from which PruneBackups deletes.
	OlderThan time.Duration
}

var editsOf = map[Command][]EditKind{
	Prepare:    {AddKey},
	Rotate:     {Promote},
	Reencrypt:  {Retire},
	RotateKeys: {AddKey, Promote, Retire},
	Enable:     {AddFirstKey, PromoteFirstKey},
	Disable:    {AddIdentity, PromoteIdentity, RetireAll},
}

// Rotates reports whether the command is a step of a rotation, or turns encryption on or off.
func (g Goal) Rotates() bool { return editsOf[g.Command] != nil }

// Edits reports whether the command may change the config.
func (g Goal) Edits() bool {
	return g.Command == Recover || slices.ContainsFunc(editsOf[g.Command], g.makes)
}

func (g Goal) makes(kind EditKind) bool {
	if kind.Stage() == config.StageFinished && g.keepsKeys() {
		return false
	}
	return kind == Mark || slices.Contains(editsOf[g.Command], kind)
}

// leadsTo reports whether the command makes an edit that ends in this stage.
func (g Goal) leadsTo(stage config.Stage) bool {
	return slices.ContainsFunc(editsOf[g.Command], func(kind EditKind) bool { return kind.Stage() == stage })
}

// Retires reports whether the command may remove a key.
func (g Goal) Retires() bool { return g.leadsTo(config.StageFinished) && !g.keepsKeys() }

func (g Goal) keepsKeys() bool { return g.KeepOldKeys || g.Narrowed }

func (g Goal) rewrites() bool { return g.Rotates() && g.Command != Prepare && g.Command != Rotate }

// diagnoses reports whether the command asks each server by itself, since each may have other keys.
func (g Goal) diagnoses() bool { return g.Command == Recover || g.Command == PruneBackups }

func (c Command) run(flags ...string) problem.Command { return problem.Plugin(string(c), flags...) }
