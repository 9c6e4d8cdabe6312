package rotation

import (
	"encoding/base64"
	"fmt"
	"path/filepath"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/distro"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

// copyIsOurs: no other system writes the config again, and so undoes the edit.
func (s situation) copyIsOurs() (string, Action) {
	if s.request.change == nil {
		return "", nil
	}
	if err := s.ownerObjection(); err != nil {
		return "", refuse(BadRequest, err)
	}
	return "", nil
}

// CheckOwners refuses early what copyIsOurs would refuse later. The copies need not have been read.
func CheckOwners(g Goal, f Facts) error {
	if !g.Rotates() || !g.Edits() {
		return nil
	}
	at, _ := Locate(g, f)
	return situation{goal: g, Facts: f, at: at}.ownerObjection()
}

func (s situation) ownerObjection() error {
	if s.Uneditable != nil || s.goal.AllowManaged || s.Traits.Supervised {
		return s.Uneditable
	}
	for _, c := range s.Copies {
		if err := s.objectionTo(c); err != nil {
			return err
		}
	}
	switch vault := s.Journal.Vault; {
	case s.goal.Command == Recover, s.Copies[0].Host == "":
		// A key that only reads is worth adding, even if it has to be added again.
		return nil
	case vault != "" && vault != s.vault():
		return problem.Refusef("the config was last changed through %s, which would not get this edit, "+
			"and would undo it when it is next handed out", vault).
			With(ThroughVault(vault)).Hintf("if the config is no longer kept there, pass --allow-managed-config")
	}
	if err := s.Distribution.CheckConfigEdit(s.Copies[0].ID); err != nil || !s.Traits.EditsManifests {
		return err
	}
	return s.Distribution.CheckManifestEdit()
}

// ThroughVault is the advice for a cluster whose config is kept in a vault.
func ThroughVault(vault string) problem.Advice {
	return problem.Advise("to change the key, pass --encryption-config "+shell.Quote(vault)+
		" with its --read-command and --write-command; see", problem.Help("gitops"))
}

func (s situation) objectionTo(c Copy) error {
	owner, owned := c.distribution()
	switch {
	case owned && owner.KeyName != "":
		return s.checkSurvivesRenaming(c, owner)
	case owned:
		return owner.RefuseEdit(c.ID)
	case c.Owner == nil || c.Vault || s.goal.Command == Recover:
		return nil
	case s.Traits.SharedCopy || s.dependsOnTheEdit():
		return problem.Refusef("%s belongs to %s, since %s: that would undo the edit, and then no Secret could be read",
			c.ID, c.Owner.Name, c.Owner.Evidence).
			Then("make the change there too, and pass its new key with --key-file; see", problem.Help("gitops")).
			Hintf("if nothing else writes it any more, pass --allow-managed-config")
	}
	return nil
}

// distribution returns the one that is known to render the file at the copy's path.
func (c Copy) distribution() (distro.Owner, bool) {
	if owner, owned := distro.OwnerOf(filepath.ToSlash(c.Path)); owned && !c.Vault {
		return owner, true
	}
	return distro.OwnerOf(filepath.ToSlash(c.RealPath))
}

// dependsOnTheEdit is true where objects would come to need what only we put into the file.
func (s situation) dependsOnTheEdit() bool {
	if s.at.Phase == lock.Prepared && s.at.prepared != "" && s.goal.leadsTo(config.StageRotate) {
		return !s.Journal.Added.Supplied
	}
	return s.goal.NewKeySecret == "" && s.goal.leadsTo(config.StagePrepare)
}

// checkSurvivesRenaming is for Kubespray, which renders the file anew at each run. It finds the first key under the
// provider of its inventory, passes the bytes through Ansible as text, and gives them its own name.
func (s situation) checkSurvivesRenaming(c Copy, owner distro.Owner) error {
	writer, unread := c.Layout.Writer(), c.File == nil
	switch command := s.goal.Command; {
	case command == Recover, command == Reencrypt && (unread || writer.Name == owner.KeyName):
		return nil
	case command != RotateKeys || s.goal.NewKeyName != owner.KeyName || s.goal.KeepOldKeys:
		return owner.RefuseEdit(c.ID)
	case !unread && s.goal.Provider != "" && s.goal.Provider != writer.Provider:
		return problem.Refusef("%s looks for the key under the provider of its inventory, so --provider must stay %s",
			owner.Name, writer.Provider).Hintf("to change both together, pass --allow-managed-config")
	}
	return nil
}

// KeepsKeysAsText reports whether the copy's owner would mangle a key that is not letters and digits.
func (c Copy) KeepsKeysAsText() bool {
	owner, _ := c.distribution()
	return owner.KeyName != ""
}

// ownerWarnings are for an edit that goes ahead although something else writes the config too.
func (s situation) ownerWarnings() (warnings []problem.Advice) {
	secret, _ := base64.StdEncoding.DecodeString(s.goal.NewKeySecret)
	for _, c := range s.Copies {
		if c.Owner != nil && !c.Vault {
			warnings = append(
				warnings,
				problem.Advise(fmt.Sprintf("%s belongs to %s, since %s. That may undo this edit, "+
					"and lose any key that it was not given; see", c.ID, c.Owner.Name, c.Owner.Evidence), problem.Help("gitops")),
			)
		}
		if owner, _ := c.distribution(); c.KeepsKeysAsText() && !config.IsText(secret) {
			warnings = append(warnings, problem.Sayf("%s handles the key as text, and may mangle this one; "+
				"32 random letters and digits are safe", owner.Name))
		}
	}
	if s.goal.Command == Recover && s.Copies[0].Host != "" {
		if err := s.Distribution.CheckConfigEdit(s.Copies[0].ID); err != nil {
			warnings = append(warnings, problem.Sayf("%v; add the keys there too", err))
		}
	}
	return warnings
}
