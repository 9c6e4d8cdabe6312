package rotation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

var (
	simRuns = flag.Int("sim.runs", 10_000, "how many seeds the simulator tries")
	simSeed = flag.Int("sim.seed", -1, "the one seed to try")
)

var noFile = VersionOf(&config.Config{})

// newWorld makes a cluster, and picks the commands that an operator would run on it.
func newWorld(seed int) (*world, []Command) {
	w := &world{random: rand.New(rand.NewPCG(uint64(seed), 0))} //nolint:gosec // Seeded on purpose.
	w.kept = pick(w, []place{onNodes, onNodes, onNodes, auto, auto, inSecret, inVault, inVault, inK3s})
	entries := pick(
		w,
		[][][]schema.GroupResource{
			secretsOnly,
			secretsOnly,
			{{config.Secrets}, {configMaps}},
			{{config.Secrets, widgets}},
		},
	)
	start := w.random.IntN(13)
	if w.kept == inK3s {
		entries, start = secretsOnly, start%5
	}
	with := func(names ...string) Version {
		keys := make([][]config.Key, len(entries))
		for i := range keys {
			for _, name := range names {
				keys[i] = append(keys[i], handMade(fmt.Sprint("k", i, name)))
			}
			keys[i] = append(keys[i], config.Plaintext)
		}
		return configOf(entries, keys...)
	}
	w.history = []Version{with("old")}
	var commands []Command
	switch {
	case start < 3:
		commands = []Command{RotateKeys}
	case start < 5:
		commands = []Command{Prepare, Rotate, Reencrypt}
	case start < 7:
		w.history, commands = []Version{with("old"), with("old", "new"), with("new", "old")}, []Command{Reencrypt}
	case start < 8:
		w.history, commands = []Version{with()}, []Command{Enable}
	case start < 9:
		commands = []Command{Disable}
	case start < 10:
		commands = []Command{Enable}
	default:
		commands = []Command{pick(w, []Command{Recover, Recover, PruneBackups, Backup})}
	}
	w.build(len(entries[0]) > 1)
	w.flags = Goal{
		Resources: slices.Concat(
			entries...),
		MinKeyAge:   24 * time.Hour,
		Wait:        w.chance(80),
		WaitTimeout: 20 * time.Second,
		HasEtcd:     w.chance(20),
		KeepOldKeys: w.chance(5),
		OlderThan:   time.Second,
	}
	if w.kept == inK3s {
		w.supervised, w.home.autoReload = map[config.Hash]Version{w.central.Hash: w.central.Version}, true
		return w, commands
	}
	if start == 9 {
		w.joining = &Copy{ID: "joining", Version: pick(w, []Version{noFile, with("old"), with("other")})}
	}
	if last := w.home.servers[w.given-1]; start >= 9 && w.given > 1 && !w.kept.isCentral() && w.chance(30) {
		w.logf("damage: %s has lost its file", last.name)
		last.file.Version = noFile
	}
	if start >= 10 || w.chance(20) {
		w.damage(with)
	}
	if w.chance(20) && start != 7 {
		commands = slices.Insert(commands, 0, Backup)
	}
	if w.chance(25) {
		commands = append(commands, PruneBackups)
	}
	return w, commands
}

// build starts the servers with the last config of the history, over objects that are under the first.
func (w *world) build(hasWidgets bool) {
	clock, last := epoch, w.history[len(w.history)-1]
	w.home = &cluster{
		address: "home", clock: &clock, minor: pick(w, []int{31, 33, 34, 34}),
		autoReload: w.chance(40), unserved: hasWidgets && w.chance(50), secondEtcd: w.chance(15),
	}
	for i, resource := range allResources {
		for j := range objectsPerResource {
			key := w.history[0].File.MaterialsOf(resource)[0]
			w.home.objects = append(w.home.objects, object{i*objectsPerResource + j, resource, key})
		}
	}
	w.central = file{last, w.home.tick()}
	for range 1 + w.random.IntN(3) {
		w.home.join(last)
	}
	w.target, w.via, w.given, w.faults = w.home, w.kept, len(w.home.servers), w.random.IntN(5)
	w.hostsKnown, w.seesProcesses, w.canReload = w.chance(50), w.chance(70), w.chance(55)
	if w.kept == onNodes && w.chance(15) {
		w.given = max(1, w.given-1)
	}
	w.owned = (w.kept == onNodes || w.kept == inSecret) && w.chance(3)
}

// damage is what has gone wrong before the first command. Objects may then be under a key that no file has.
func (w *world) damage(with func(names ...string) Version) {
	if w.chance(50) {
		w.backUp(w.history[0])
	}
	if w.chance(50) {
		w.backUp(with("older"))
	}
	if w.chance(25) {
		w.home.keyCopy, w.wantsKeyCopy = w.history[0], true
	}
	// The name old' is the name old, with other bytes.
	other := with(pick(w, []string{"old'", "other"}))
	switch damage := w.random.IntN(6); {
	case damage == 0 && w.kept == inVault:
		w.logf("damage: the vault has drifted to %v", other.Layout)
		w.central.Version = other
	case damage <= 1:
		w.logf("damage: the config was replaced by %v", other.Layout)
		w.handOut(other)
	case damage == 2:
		w.logf("damage: the config was replaced by %v, and the servers have loaded it", other.Layout)
		w.handOut(other)
		for _, s := range w.home.servers {
			if w.home.reloadByItself(s); !w.home.autoReload {
				w.home.start(s)
			}
		}
	case damage == 3:
		w.editResources()
	case damage == 4:
		resource, under := pick(w, allResources[1:]), pick(w, []Version{w.history[0], with("older")})
		w.logf("damage: %s were left under a key of %v", resource, under.Layout)
		for i := range w.home.objects {
			if o := &w.home.objects[i]; o.resource == resource {
				o.key = under.File.MaterialsOf(config.Secrets)[0]
			}
		}
		w.restartAll()
	default:
		w.runForAWhile(pick(w, w.home.servers), with("other", "old"))
	}
}

// simulate runs the commands under faults and mistakes, and the operator follows the advice. Then the faults stop,
// and the last command must succeed: by following the advice, or else once an expert has mended the cluster.
func simulate(seed int) *world {
	w, commands := newWorld(seed)
	for _, command := range commands {
		w.between()
		w.pursue(command, 3)
	}
	goal := commands[len(commands)-1]
	if goal == Reencrypt {
		goal = RotateKeys
	}
	w.faults, w.target, w.via, w.flags.Wait = 0, w.home, w.kept, true
	if w.owned || w.pursue(goal, 4) {
		return w
	}
	w.mend()
	// A config that writes plaintext, or has no key, is rightly refused by some commands.
	if !w.pursue(goal, 6) && w.givenFiles()[0].Layout.Encrypts() {
		w.violate("%s does not finish on a mended cluster", goal)
	}
	return w
}

// pursue reports whether the command has succeeded within so many attempts.
func (w *world) pursue(goal Command, attempts int) bool {
	next := goal
	for range attempts {
		advised, err := w.attempt(next)
		if err == nil && next == goal {
			return true
		}
		if next = goal; advised != "" && (w.kept != inK3s || advised != Recover) {
			next = advised
		}
	}
	return false
}

// firstViolating returns a world in which an invariant that starts with prefix broke, or nil. It tries
// every seed, beginning with first.
func firstViolating(prefix string, first int) (seed int, found *world) {
	if *simSeed >= 0 {
		if w := simulate(*simSeed); w.violations != nil {
			return *simSeed, w
		}
		return 0, nil
	}
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	var mu sync.Mutex
	var workers sync.WaitGroup
	var next atomic.Int64
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := int(next.Add(1)) - 1; n < *simRuns; n = int(next.Add(1)) - 1 {
				n = (n + first) % *simRuns
				if w := simulate(n); slices.ContainsFunc(
					w.violations,
					func(v string) bool { return strings.HasPrefix(v, prefix) },
				) {
					next.Store(int64(*simRuns))
					mu.Lock()
					seed, found = n, w
					mu.Unlock()
				}
			}
		})
	}
	workers.Wait()
	return seed, found
}

func (w *world) String() string {
	lines := []string{
		fmt.Sprintf("1.%d, %d servers, kept in %s, %d files given, automatic reload %v, reload command %v, "+
			"processes seen %v, second etcd %v, widgets unserved %v", w.home.minor, len(w.home.servers), w.kept, w.given,
			w.home.autoReload, w.canReload, w.seesProcesses, w.home.secondEtcd, w.home.unserved),
	}
	for _, line := range w.log {
		lines = append(lines, line())
	}
	return strings.Join(lines, "\n")
}

func TestSimulatedCommandsKeepTheInvariants(t *testing.T) {
	if seed, w := firstViolating("", 0); w != nil {
		t.Fatalf("with -sim.seed=%d: %s", seed, w)
	}
}

func TestWithoutAnyOneConditionTheSimulatorFindsALoss(t *testing.T) {
	every := conditions
	t.Cleanup(func() { conditions = every })
	// Where a loss is rare, the search begins at a seed that has shown one.
	rare := map[string]int{"noOtherResourceNeedsAKey": 8016, "keyCopyLosesNoKey": 1876, "everyNeedIsKnown": 3910}
	for i, c := range every {
		// The rewrite is how the other conditions come to hold. A KMS keeps its own keys, so none can be lost there.
		if c.name == "everythingRewritten" || c.name == "kmsKeyIsCurrent" {
			continue
		}
		conditions = slices.Delete(slices.Clone(every), i, i+1)
		if seed, w := firstViolating("loss", rare[c.name]); w == nil {
			t.Errorf("without %s, no loss was found", c.name)
		} else {
			t.Logf("without %s, seed %d: %s", c.name, seed, w.violations[0])
		}
	}
}
