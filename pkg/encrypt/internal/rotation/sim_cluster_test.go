package rotation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

// The model of a cluster: servers that load files, and objects stored under keys with bytes.

var (
	configMaps = schema.GroupResource{Resource: "configmaps"}
	// widgets may be in the config and in etcd without being served.
	widgets      = schema.GroupResource{Group: "example.com", Resource: "widgets"}
	allResources = []schema.GroupResource{config.Secrets, configMaps, widgets}
)

const objectsPerResource = 3

// object has its index in etcd as its id.
type object struct {
	id       int
	resource schema.GroupResource
	key      config.Material
}

func (o object) String() string {
	return fmt.Sprintf("%s/%d under %s/%.4s", o.resource, o.id, o.key.Key.Name, o.key.Fingerprint())
}

func opens(v Version, o object) bool { return slices.Contains(v.File.MaterialsOf(o.resource), o.key) }

// hasBytes is true if a recovery could open the object with this file.
func hasBytes(v Version, o object) bool {
	return !isKey(o.key.Key) || v.File != nil && slices.ContainsFunc(v.File.Materials(), o.key.SameBytes)
}

type file struct {
	Version
	written time.Time
}

// objectSet has a bit for each object.
type objectSet uint16

func (set objectSet) has(o object) bool { return set&(1<<o.id) != 0 }

type server struct {
	name string
	// file is what it loads next.
	file     file
	presence apiservers.Presence
	loaded   Version
	facts    apiservers.Facts
	ready    bool
	// cached are the objects whose plaintext it has, and hidden those that its lists leave out.
	cached, hidden objectSet
}

// alive is true of a paused server too, which does not answer and keeps its memory.
func (s *server) alive() bool { return s.presence != apiservers.Down }

// datastore is what a snapshot has.
type datastore struct {
	objects []object
	// journal is in the Lease, and keptJournal is its copy in the history.
	journal, keptJournal lock.Journal
	keyCopy              Version
}

func (d datastore) snapshot() datastore {
	d.objects = slices.Clone(d.objects)
	return d
}

type cluster struct {
	datastore
	address    string
	clock      *time.Time
	minor      int
	autoReload bool
	servers    []*server
	unserved   bool
	// secondEtcd keeps the ConfigMaps, as --etcd-servers-overrides can.
	secondEtcd bool
}

func (c *cluster) tick() time.Time {
	*c.clock = c.clock.Add(2003 * time.Millisecond)
	return *c.clock
}

func (c *cluster) join(v Version) {
	s := &server{name: fmt.Sprint("cp", len(c.servers)+1), file: file{v, c.tick()}}
	c.servers = append(c.servers, s)
	c.start(s)
}

// start leaves the last server running if it has no file, since nothing could be asked without it.
func (c *cluster) start(s *server) {
	if s.file.Hash == "" {
		if len(c.answering()) > 1 {
			s.presence = apiservers.Down
		}
		return
	}
	s.presence, s.ready, s.cached, s.hidden = apiservers.Reached, false, 0, 0
	s.facts = apiservers.Facts{
		Minor: c.minor, Started: c.tick(), Transforms: true, CacheChecks: map[string]int{},
		Writes: map[apiservers.Series]float64{}, Reads: map[apiservers.Series]float64{},
		Misses: map[apiservers.Series]float64{},
	}
	c.load(s)
}

// load also fills the caches that are still empty. A cache takes all of its resource or nothing.
func (c *cluster) load(s *server) {
	s.loaded = s.file.Version
	ready := true
	for objects := range slices.Chunk(c.objects, objectsPerResource) {
		if !c.serves(objects[0].resource) || s.cached.has(objects[0]) {
			continue
		}
		if !all(objects, s.read) {
			ready = ready && objects[0].resource == widgets
			continue
		}
		s.cached |= (1<<objectsPerResource - 1) << objects[0].id
	}
	s.ready = ready
}

func (c *cluster) reloadByItself(s *server) {
	if c.autoReload && s.presence == apiservers.Reached && s.loaded.Hash != s.file.Hash && s.file.Hash != "" {
		s.facts.Reloaded = c.tick()
		c.load(s)
	}
}

// checkCache is what a server does every five minutes from 1.34.
func (c *cluster) checkCache(s *server) {
	switch {
	case c.minor < 34:
	case s.hidden != 0:
		s.facts.StaleCaches = []string{config.Secrets.String()}
	default:
		s.facts.CacheChecks = map[string]int{config.Secrets.String(): s.facts.CacheChecks[config.Secrets.String()] + 1}
	}
}

func (c *cluster) answering() []*server {
	return filter(c.servers, func(s *server) bool { return s.presence == apiservers.Reached })
}

func (c *cluster) alive() []*server { return filter(c.servers, (*server).alive) }

func (c *cluster) serves(resource schema.GroupResource) bool {
	return resource != widgets || !c.unserved
}

// inFirstEtcd are the objects that --etcd-endpoints reaches.
func (c *cluster) inFirstEtcd() []object {
	return filter(c.objects, func(o object) bool { return o.resource != configMaps || !c.secondEtcd })
}

// count does nothing for a resource that the server's config leaves out, which passes no transformer.
func (s *server) count(counters map[apiservers.Series]float64, o object, identity string) {
	if s.loaded.Layout.Governing(o.resource) == nil {
		return
	}
	series := apiservers.Series{Prefix: identity}
	if s.facts.LabelsResources() {
		series.Resource = o.resource.String()
	}
	if isKey(o.key.Key) {
		series.Prefix = "k8s:enc:aescbc:v1:"
		counters[series]++
		series.Prefix = o.key.Key.Name + ":"
	}
	counters[series]++
}

// read tries each key of the object's name in turn.
func (s *server) read(o object) bool {
	keys := s.loaded.File.MaterialsOf(o.resource)
	first := slices.IndexFunc(keys, func(m config.Material) bool { return m.Key == o.key.Key })
	if first < 0 || keys[first] != o.key {
		s.count(s.facts.Misses, object{resource: o.resource, key: config.Material{Key: config.Plaintext}}, "unknown")
	}
	if !slices.Contains(keys, o.key) {
		return false
	}
	s.count(s.facts.Reads, o, "identity")
	return true
}

func (s *server) writer(resource schema.GroupResource) config.Material {
	return s.loaded.File.MaterialsOf(resource)[0]
}

func (s *server) write(o *object) {
	o.key = s.writer(o.resource)
	s.count(s.facts.Writes, *o, "")
}

func (c *cluster) survey() apiservers.Survey {
	var survey apiservers.Survey
	for _, s := range c.servers {
		seen := apiservers.Server{Name: s.name, Presence: s.presence}
		if s.presence == apiservers.Reached {
			seen.Facts, seen.Ready, seen.AutomaticReload = s.facts, s.ready, c.autoReload
			seen.Writes, seen.Reads, seen.Misses = maps.Clone(seen.Writes), maps.Clone(
				seen.Reads,
			), maps.Clone(seen.Misses)
			if c.minor >= 34 {
				seen.Hash = s.loaded.Hash
			}
		}
		survey.Servers = append(survey.Servers, seen)
	}
	return survey
}
