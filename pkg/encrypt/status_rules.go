package encrypt

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/distro"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/history"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/keycopy"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/supervisor"
)

// statusOf is pure.
func statusOf(goal rotation.Goal, seen statusFacts, options StatusOptions) *Status {
	status := &Status{Stage: StageUnknown, Resources: []string{}, Keys: []Key{}}
	status.Servers = append([]Server{}, rotation.StandingOf(goal, seen.Facts).Verdicts...)
	ahead, _ := seen.nodes.Ahead()
	for _, node := range seen.nodes {
		status.Nodes = append(status.Nodes,
			Node{Name: node.Name, Stage: cmp.Or(node.Stage, StageUnknown), ConfigHash: string(node.Hash)})
	}
	status.RestartOrder = seen.nodes.RestartOrder(ahead)

	at, err := rotation.Locate(goal, seen.Facts)
	if len(seen.Copies) == 0 {
		status.inferFrom(seen, ahead)
	} else {
		status.describeConfig(at, seen.Journal, err)
	}
	status.describeDistribution(seen)
	status.recall(seen)
	differs := func(v Server) bool { return v.State == ServerDiffers }
	unsure := func(v Server) bool { return v.State != ServerCurrent }
	if status.RestartOrder != nil || slices.ContainsFunc(status.Servers, differs) {
		status.ServersAgree = new(false)
	} else if seen.Servers.Complete() && !slices.ContainsFunc(status.Servers, unsure) {
		status.ServersAgree = new(true)
	}
	if p := seen.record.Progress; seen.record.Holder != "" {
		status.Run = &Run{
			Command:  Command(p.Command),
			Holder:   seen.record.Holder,
			Activity: p.Activity,
			Done:     p.Done,
			Total:    p.Total,
		}
		if p.Rewriting {
			status.Stage = StageActive
		}
	}
	status.describeStored(seen, at.Layout, options.Count || options.CountIfAllowed)
	if len(seen.Copies) > 0 {
		status.Next, status.Advice = rotation.Advise(goal, seen.Facts, status.Next)
	}
	if err := seen.nodes.CheckRewrite(seen.Journal); err != nil && len(seen.Copies) == 0 {
		status.Alerts, status.Next, status.Advice = append(status.Alerts, err.Error()), "", problem.AdviceOf(err)
	}
	status.checkServers(seen)
	status.checkReadable(seen, at)
	status.noteGaps(goal, seen)
	status.checkKeyAge(seen.Now, options.MaxKeyAge)
	status.checkKeyCopy(seen, at)
	status.Alerts = slices.Concat(status.Alerts, status.Unhealthy, status.StaleKeyCopy, status.CannotRestart,
		status.Unreadable)
	status.Problems = append([]string{}, slices.Concat(status.Alerts, status.Problems, status.notAtRest())...)
	return status
}

func (status *Status) describeConfig(at rotation.Position, journal lock.Journal, copiesDiffer error) {
	status.Enabled, status.Stage, status.ConfigHash = new(at.Layout.Encrypts()), at.Stage, string(at.Hash)
	status.ActiveKey, status.Keys, status.Next = at.Layout.Writer().Name, keysOf(at, journal), at.Next(journal)
	for _, pattern := range at.Layout.Patterns() {
		status.Resources = append(status.Resources, pattern.String())
	}
	if copiesDiffer != nil {
		status.Alerts = append(status.Alerts, copiesDiffer.Error())
	} else if at.Unfinished != nil {
		status.Alerts = append(status.Alerts,
			fmt.Sprintf("the copies of the config differ, as after an interrupted %s", status.Next))
	}
}

// inferFrom fills in what the servers, the journal and a supervisor's nodes reveal of the config.
func (status *Status) inferFrom(seen statusFacts, ahead supervisor.Node) {
	var hashes []config.Hash
	for i, server := range seen.Servers.Servers {
		verdict := &status.Servers[i]
		if verdict.WriteKey != "" &&
			!slices.ContainsFunc(status.Keys, func(k Key) bool { return k.Name == verdict.WriteKey }) {
			status.Keys = append(status.Keys, activeKey(server, verdict.WriteKey))
		}
		if server.ReportsHash() {
			hashes = append(hashes, server.Hash)
			if ahead.Hash != "" && server.Hash != ahead.Hash {
				verdict.State, verdict.Detail = ServerDiffers, "it has not loaded the config of node "+ahead.Name
			}
		}
	}
	hashes = slices.Compact(hashes)
	switch {
	case len(status.Keys) == 1:
		status.ActiveKey, status.Enabled = status.Keys[0].Name, new(status.Keys[0].Provider != config.Identity)
	case slices.Equal(hashes, []config.Hash{""}):
		status.Enabled = new(false)
	}
	switch journal := seen.Journal; {
	case ahead.Stage != "":
		status.Stage, status.ConfigHash = ahead.Stage, string(ahead.Hash)
	case journal.To != "" && slices.Contains(hashes, journal.To):
		status.Stage, status.ConfigHash = cmp.Or(journal.Stage, StageUnknown), string(journal.To)
		// Turning encryption on ends without a last edit.
		if journal.IsSettled() {
			status.Stage = StageFinished
		}
	}
	status.Next = rotation.Position{Version: rotation.Version{Stage: status.Stage}}.Next(seen.Journal)
	if last := Command(seen.Journal.Command); status.Stage == StagePrepare &&
		(last == CommandEnable || last == CommandDisable) {
		status.Next = last
	}
}

func activeKey(server apiservers.Server, name string) Key {
	key := config.Key{Name: name}
	for _, written := range append(server.WritersSince(apiservers.Facts{}, config.Secrets.Resource), config.Plaintext) {
		if written.Name == name {
			key = written
		}
	}
	created, _ := key.Created()
	return Key{Name: name, Provider: key.Provider, Active: true, Created: created.UTC()}
}

// recall fills in what the history knows: the keys of a config that the servers run and we
// were not given, and the age of a key whose name holds none.
func (status *Status) recall(seen statusFacts) {
	otherHash := func(s Server) bool { return s.ConfigHash != status.Servers[0].ConfigHash }
	if len(seen.Copies) == 0 && len(status.Servers) > 0 && !slices.ContainsFunc(status.Servers, otherHash) {
		if record, found := history.OfConfig(seen.History, string(status.Servers[0].ConfigHash)); found {
			status.adopt(record)
		}
	}
	kmsKeyIDs, _ := rotation.AgreedKMSKeys(seen.Servers)
	addKMSKeyIDs(status.Keys, kmsKeyIDs)
	for i, key := range status.Keys {
		// Before 1.34, a server reveals no more than the name of its write key.
		if key.Fingerprint == "" && status.ConfigHash == "" && key.Provider.IsLocal() {
			key.Fingerprint = history.LastWriter(seen.History, key.Name)
		}
		// Old bytes do not grow young under a new name.
		if since := history.Since(seen.History, key.Fingerprint); key.Created.IsZero() ||
			!since.IsZero() && since.Before(key.Created) {
			status.Keys[i].Created = since
		}
	}
}

func (status *Status) adopt(record history.Record) {
	status.Keys = []Key{}
	for _, past := range record.Keys {
		key := Key{
			Name:        past.Name,
			Provider:    Provider(past.Provider),
			Fingerprint: past.Fingerprint,
			Active:      past.Active,
		}
		created, _ := config.Key{Provider: key.Provider, Name: past.Name}.Created()
		key.Created = created.UTC()
		status.Keys = append(status.Keys, key)
		if key.Active && status.ActiveKey == "" {
			status.ActiveKey, status.Enabled = key.Name, new(key.Name != config.Plaintext.Name)
		}
	}
	status.ConfigHash = cmp.Or(status.ConfigHash, record.ConfigHash)
	if status.Stage == StageUnknown {
		status.Stage = Stage(record.Stage)
	}
}

func (status *Status) describeDistribution(seen statusFacts) {
	var finding distro.Finding
	status.Distribution, finding = seen.Distribution.Summarise()
	status.Warnings = seen.Distribution.Warnings()
	if finding.Unconfigured && status.Enabled == nil {
		status.Enabled = new(false)
	}
	if finding.Unconfigured && (seen.Journal.LeftEncrypted() || seen.Distribution.MayHaveLostFlag()) {
		status.Advice = []problem.Advice{seen.Distribution.LostFlag()}
	} else if vault := seen.Journal.Vault; vault != "" && len(seen.Copies) == 0 {
		status.Advice, status.Next = []problem.Advice{rotation.ThroughVault(vault)}, ""
	}
	if slices.ContainsFunc(status.Keys, func(k Key) bool { return k.Provider.IsKMS() }) {
		status.Warnings = append(status.Warnings, seen.Distribution.KMSWarnings()...)
	}
	if seen.Distribution.Unread != nil && len(seen.Distribution.ControlPlane) > 0 {
		status.UpgradeUnchecked = true
		status.notChecked("whether an upgrade would keep the config, which takes the role kubectl-secrets-find-config")
	}
}

func (status *Status) notChecked(format string, args ...any) {
	status.NotChecked = append(status.NotChecked, fmt.Sprintf(format, args...))
}

// reloadRetriedWithin is longer than a server's poll. A failure that is older has been mended.
const reloadRetriedWithin = 90 * time.Second

// checkServers finds those that are in trouble now, or would be at their next start.
func (status *Status) checkServers(seen statusFacts) {
	for _, missing := range seen.missing {
		status.CannotRestart = append(status.CannotRestart,
			missing+" does not exist, so that node's API server will not start again")
	}
	for _, server := range seen.Servers.Reached() {
		if server.ReloadFailed.After(server.Reloaded) && seen.Now.Sub(server.ReloadFailed) < reloadRetriedWithin {
			status.CannotRestart = append(
				status.CannotRestart,
				fmt.Sprintf("API server %s fails to reload its config: "+
					"the file is missing or invalid, so the server will not start again", server.Name),
			)
		}
		if !server.Ready {
			status.Unhealthy = append(status.Unhealthy, fmt.Sprintf("API server %s is not ready; "+
				"one that cannot decrypt something in etcd never becomes so", server.Name))
			status.Advice = append(status.Advice, problem.Advise("if "+server.Name+
				" stays that way, restart no other API server; see its log, and", problem.Help("recovery")))
		}
		if server.StaleCaches != nil {
			status.Unhealthy = append(
				status.Unhealthy,
				fmt.Sprintf("API server %s found that its cache of %s differs from etcd, "+
					"as after a restore; its lists may hide objects until "+
					"it is restarted", server.Name, server.StaleCaches[0]),
			)
		}
	}
	if status.CannotRestart != nil {
		mend := problem.Sayf(
			"restart no API server until its file is put right, from another node or the newest backup")
		if status.Distribution.Auto {
			mend = problem.Advise("restart no API server; to put a missing file back", problem.Plugin("enable"))
		}
		status.Next, status.Advice = "", append(status.Advice, mend)
	}
}

// describeStored prefers the count in etcd, which is exact, to the one through the API.
func (status *Status) describeStored(seen statusFacts, layout config.Layout, count bool) {
	reading := cmp.Or(seen.Run.EtcdCount, seen.Run.ReadBack)
	if reading == nil {
		return
	}
	shown := rotation.Reading{
		Groups: slices.DeleteFunc(slices.Clone(reading.Groups), func(g rotation.Group) bool { return g.Sampled }),
	}
	for resource, objects := range reading.Objects {
		// A server counts nothing for a resource that its config leaves out.
		counted := slices.ContainsFunc(shown.Groups, func(g rotation.Group) bool { return g.Resource == resource })
		if objects > 0 && seen.Servers.Complete() && reading.Unsteady == "" && !counted {
			shown.Groups = append(shown.Groups,
				rotation.Group{Resource: resource, Key: config.Plaintext, Count: objects})
		}
	}
	encrypted := map[schema.GroupResource]bool{}
	for _, g := range shown.Groups {
		encrypted[g.Resource] = encrypted[g.Resource] || g.Key != config.Plaintext
	}
	shown.Groups = slices.DeleteFunc(shown.Groups, func(g rotation.Group) bool {
		return !encrypted[g.Resource] && g.Resource != config.Secrets && !slices.Contains(layout.Patterns(), g.Resource)
	})
	rotation.SortGroups(shown.Groups)
	stale, isOn := shown.Stale(layout, nil, nil), status.Enabled != nil && *status.Enabled
	for _, g := range shown.Groups {
		if count || seen.Run.EtcdCount != nil {
			status.Stored = append(status.Stored, Stored{
				Resource: g.Resource.String(),
				Key:      g.Key.Name,
				Provider: g.Key.Provider,
				KeyID:    g.KeyID,
				Count:    g.Count,
			})
		}
		// Without a config, the write keys are known at most by name.
		writes := slices.ContainsFunc(status.Keys, func(k Key) bool { return k.Active && k.Name == g.Key.Name })
		plain := g.Key == config.Plaintext && (encrypted[g.Resource] || isOn)
		if layout == nil && !writes && (plain || isOn && g.Resource == config.Secrets && !g.Shared) {
			stale = append(stale, g)
		}
	}
	for _, g := range stale {
		status.Problems = append(
			status.Problems,
			fmt.Sprintf("etcd holds %s, which is not the write key", rotation.Group{
				Resource: g.Resource, Key: g.Key, Count: g.Count,
			}),
		)
	}
	switch {
	case stale == nil, !isOn, status.Next != "":
	case layout != nil:
		status.Next = CommandReencrypt
	default:
		// This takes no config, and so works wherever that is kept.
		status.Advice = slices.Insert(status.Advice, 0,
			problem.Advise("to move them to the write key", problem.Plugin("reencrypt")))
	}
}

// checkReadable looks for signs that something stored cannot be decrypted, now or after a restart.
func (status *Status) checkReadable(seen statusFacts, at rotation.Position) {
	lose := func(format string, args ...any) {
		status.Unreadable = append(status.Unreadable, fmt.Sprintf(format, args...))
	}
	if read := seen.Run.ReadBack; read != nil && len(read.Failures) > 0 {
		first := read.Failures[0]
		lose("at least %d of the stored objects cannot be read, such as %s: %s",
			len(read.Failures), first.Path(), first.Reason.Text)
	}
	if reading := cmp.Or(seen.Run.EtcdCount, seen.Run.ReadBack); reading != nil && at.Layout != nil {
		for _, g := range reading.Lacking(at.Layout) {
			lose("the config has no key for %s", g)
		}
	}
	for _, examined := range seen.Run.Examinations {
		if closed := examined.Count(decrypt.Shadowed, decrypt.Found, decrypt.Lost); closed > 0 &&
			status.Unreadable == nil {
			lose("the config has keys of the right names, but they do not open %d of the objects in etcd", closed)
		}
	}
	allRead := seen.Run.ReadBack != nil && seen.unread == nil
	for _, server := range seen.Servers.Reached() {
		journal := seen.Journal
		switch failed := server.MissesSince(apiservers.Facts{}, "") > 0; {
		case !failed, allRead, at.File != nil && at.File.RepeatsProvider():
		case server.Reloaded.After(journal.Edited) && journal.To == cmp.Or(server.Hash, at.Hash) && journal.To != "":
			// The counter outlives a reload, and our edit may have been the cure.
			status.notChecked(
				"whether API server %s, which has failed to decrypt since it started, still does; --count shows",
				server.Name)
		default:
			lose(
				"API server %s has failed to decrypt stored objects since it started; "+
					"--count shows whether it still does",
				server.Name,
			)
		}
	}
	if status.Unreadable != nil && seen.Distribution.SomeLackTheFlag() {
		status.Next, status.Advice = "", []problem.Advice{seen.Distribution.LostFlag()}
	} else if status.Unreadable != nil {
		status.Next, status.Advice = "", []problem.Advice{
			problem.Advise("restart no API server, since a running one may hold "+
				"the last copy of a key; to find what the config lacks", problem.Plugin("recover")),
		}
	}
}

// noteGaps says what was not checked.
func (status *Status) noteGaps(goal rotation.Goal, seen statusFacts) {
	read := seen.Run.ReadBack
	status.ServersUnasked = !seen.Servers.Complete()
	status.CountIsShort = read == nil || status.ServersUnasked || read.Unsteady != "" || len(read.Failures) > 0
	switch {
	case seen.unread != nil:
		status.notChecked("whether all %s can be decrypted, which takes permission to list and get them; "+
			"the servers' readiness and failure counters were checked instead", rotation.List(seen.unread))
	case read == nil:
		status.notChecked("whether every object can be decrypted; --check and --count read them")
	case read.Undiscovered != nil:
		status.notChecked("the objects of API groups whose discovery failed")
	case read.Unchecked != nil && seen.Run.EtcdCount == nil:
		status.notChecked("whether other resources are stored encrypted: %s", read.Unchecked[0])
	}
	if read != nil && (!seen.Servers.Complete() || read.Unsteady != "") {
		status.notChecked(
			"which keys the API servers that were not reached throughout decrypt with, so a count may be short")
	}
	copies, servers := len(seen.Copies), len(seen.Servers.Servers)
	if copies > 0 && copies < servers && !seen.Traits.SharedCopy && !seen.Traits.Supervised {
		status.notChecked(
			"the file that each API server will load at its next start: there are %d copies for %d servers", copies,
			servers)
	}
	// A server that reloads its file reports a bad one, and a supervisor writes the file at each start.
	readsOnce := func(s apiservers.Server) bool { return !s.AutomaticReload && !s.Unconfigured() }
	if copies == 0 && len(seen.nodes) == 0 && slices.ContainsFunc(seen.Servers.Reached(), readsOnce) {
		status.FilesUnseen = true
		how := "--encryption-config reads it"
		if owner, _ := seen.Distribution.Owner(); owner.OutOfReach {
			how = string(owner.Name) + " keeps it"
		}
		status.notChecked("the file that each API server will load at its next start; %s", how)
	}
	if unknown := rotation.UnknownServers(goal, seen.Facts); unknown != nil && status.ServersAgree != nil &&
		*status.ServersAgree &&
		seen.Run.Examinations == nil {
		status.notChecked("whether API server %s has the same keys as the config, and not just the same names; "+
			"--etcd-endpoints shows", unknown[0].Name)
	}
}

// notAtRest counts what is unknown too: a check that cannot tell must not pass.
func (status *Status) notAtRest() (problems []string) {
	if status.Enabled == nil {
		problems = append(problems, "it is unknown whether encryption is on; pass --encryption-config or --probe")
	} else if !*status.Enabled {
		return []string{"encryption is off"}
	}
	if status.ServersAgree == nil {
		problems = append(problems, "it is unknown whether the API servers agree")
	} else if !*status.ServersAgree {
		problems = append(problems, "the API servers do not agree")
	}
	if status.Stage == StageUnknown {
		problems = append(problems, "it is unknown whether a rotation is half done; pass --encryption-config")
	} else if status.Stage != StageStart && status.Stage != StageFinished {
		problems = append(problems, fmt.Sprintf("a rotation is half done, at stage %s", status.Stage))
	}
	return problems
}

func (status *Status) checkKeyAge(now time.Time, maxKeyAge time.Duration) {
	active := slices.DeleteFunc(slices.Clone(status.Keys),
		func(k Key) bool { return !k.Active || k.Provider == config.Identity })
	if maxKeyAge > 0 && len(active) == 0 {
		status.Problems = append(status.Problems, "the write key's age is unknown")
	}
	for _, key := range active {
		switch age := now.Sub(key.Created); {
		case age < -config.ClockSlack:
			status.Alerts = append(status.Alerts, fmt.Sprintf("the name of the write key %s is dated in the future, "+
				"so its age is unknown; a rotation replaces it", key.Name))
		case maxKeyAge > 0 && key.Created.IsZero():
			status.Problems = append(status.Problems, fmt.Sprintf("the age of the write key %s is unknown: "+
				"its name holds no time, and no recorded run brought it in", key.Name))
		case maxKeyAge > 0 && age > maxKeyAge:
			status.Problems = append(status.Problems, fmt.Sprintf("the write key %s is %s old, over --max-key-age",
				key.Name, age.Round(time.Second)))
		}
	}
}

// checkKeyCopy goes by what the copy says of itself. Only opening a snapshot proves it.
func (status *Status) checkKeyCopy(seen statusFacts, at rotation.Position) {
	local := slices.DeleteFunc(slices.Clone(status.Keys),
		func(k Key) bool { return k.Provider.IsKMS() || k.Provider == config.Identity })
	switch copied := seen.keyCopy; {
	case seen.nodes != nil:
		status.SnapshotsCarryKeys = new(true)
	case copied == nil, status.Enabled != nil && !*status.Enabled, len(status.Keys) > 0 && len(local) == 0:
	case !copied.Exists():
		if status.Enabled != nil && status.Distribution.Procedure == "" {
			status.SnapshotsCarryKeys = new(false)
		}
	case at.File != nil:
		lockedIn := at.Layout.Covers(copied.Kind.Resource.GroupResource())
		status.SnapshotsCarryKeys = new(copied.Claims(at.File.Materials()) && !lockedIn)
		if _, renewable := keycopy.Choose(at.Layout); !renewable {
			return
		}
	case len(status.Servers) > 0 && status.Servers[0].ConfigHash != "" && copied.ConfigHash == status.Servers[0].ConfigHash:
		status.SnapshotsCarryKeys = new(true)
	case len(local) > 0 && !slices.ContainsFunc(local, func(k Key) bool { return k.Fingerprint == "" }):
		status.SnapshotsCarryKeys = new(
			!slices.ContainsFunc(local,
				func(k Key) bool { return !slices.Contains(copied.Fingerprints, k.Fingerprint) }),
		)
	}
	if carry := status.SnapshotsCarryKeys; carry != nil && !*carry && seen.keyCopy.Exists() {
		status.StaleKeyCopy = append(
			status.StaleKeyCopy,
			"the encrypted copy of the config in the cluster is out of date, "+
				"so a new snapshot does not open by itself",
		)
		status.Advice = append(status.Advice, problem.Advise("renew the encrypted copy", problem.Plugin("backup")))
	}
}
