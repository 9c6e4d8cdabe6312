package apiservers

import (
	"bufio"
	"bytes"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Facts are what one server's metrics say.
type Facts struct {
	// IDHash is the hash of the server's Lease name. Before 1.34 it shows only after a reload.
	IDHash string
	// Minor is the x of Kubernetes 1.x.
	Minor int
	// Version is as in v1.34.3.
	Version string
	// Hash is the loaded config's, from 1.34.
	Hash config.Hash
	// Started is up to a second early: the kernel gives the boot time in whole seconds.
	Started, Reloaded, ReloadFailed time.Time
	// Transforms reports whether any object has passed through a config's providers.
	Transforms bool
	// Writes and Reads count what was encrypted and decrypted since the start, and Misses
	// the attempts to decrypt that failed.
	Writes, Reads, Misses map[Series]float64
	// Listed counts by resource the objects that lists fetched from etcd, from 1.34.
	Listed map[string]int
	// SecretUpdates counts the requests that replaced a Secret, which our patches do not.
	SecretUpdates int
	// KMSReads counts what KMS v2 decrypted.
	KMSReads map[KMSKeyID]float64
	// KMS has the current key of each KMS v2 provider.
	KMS map[string]KMSKey
	// BrokenWatches counts the watches that etcd ended by going away, as it does for a restore.
	BrokenWatches int
	// CacheChecks counts by resource how often the watch cache was found equal to etcd, which a server
	// tries every five minutes from 1.34. StaleCaches are the resources for which it was not.
	CacheChecks map[string]int
	StaleCaches []string

	// timings are sums of etcd's latency, to the nanosecond. Most stand still after the
	// start, and no two processes share one, so they tell twins apart.
	timings map[float64]struct{}
}

// Series identifies a counter. Resource is empty before 1.32, and for the watch cache's own reads.
type Series struct{ Resource, Prefix string }

// KMSKeyID is one generation of a KMS v2 provider's key.
type KMSKeyID struct{ Provider, Hash string }

// KMSKey is a plugin's answer to the server's last status call.
type KMSKey struct {
	IDHash string
	Asked  time.Time
}

const (
	hashMinor          = 34
	resourceLabelMinor = 32

	configPrefix    = "apiserver_encryption_config_controller_"
	transformations = "apiserver_storage_transformation_operations_total"
	kmsStatus       = "apiserver_envelope_encryption_key_id_hash_status_last_timestamp_seconds"
	kmsOperations   = "apiserver_envelope_encryption_key_id_hash_total"
	etcdLatency     = "etcd_request_duration_seconds_sum"
	requests        = "apiserver_request_total"
	processStart    = "process_start_time_seconds"
	buildInfo       = "kubernetes_build_info"
	etcdCalls       = "grpc_client_handled_total"
	cacheChecks     = "apiserver_storage_consistency_checks_total"
	listed          = "apiserver_storage_list_fetched_objects_total"
)

var wantedMetrics = []string{
	configPrefix, transformations, kmsStatus, kmsOperations, etcdLatency, requests, processStart, buildInfo,
	etcdCalls, cacheChecks, listed,
}

// parseFacts drops unwanted lines as they stream by: a large cluster's metrics run to tens of megabytes.
func parseFacts(metrics io.Reader) (Facts, error) {
	var wanted bytes.Buffer
	lines := bufio.NewScanner(metrics)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		if slices.ContainsFunc(wantedMetrics,
			func(name string) bool { return bytes.HasPrefix(lines.Bytes(), []byte(name)) }) {
			wanted.WriteString(lines.Text() + "\n")
		}
	}
	if err := lines.Err(); err != nil {
		return Facts{}, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return Facts{}, err
	}
	facts := Facts{
		Writes: map[Series]float64{}, Reads: map[Series]float64{}, Misses: map[Series]float64{},
		KMSReads: map[KMSKeyID]float64{}, KMS: map[string]KMSKey{}, timings: map[float64]struct{}{},
		CacheChecks: map[string]int{}, Listed: map[string]int{},
	}
	for name, family := range families {
		for _, metric := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			facts.add(name, labels, metric.GetUntyped().GetValue())
		}
	}
	return facts, nil
}

func (f *Facts) add(name string, labels map[string]string, value float64) {
	if id := labels["apiserver_id_hash"]; id != "" {
		f.IDHash = id
	}
	at, reading := time.UnixMilli(int64(value*1000+0.5)), labels["transformation_type"] == "from_storage"
	resource := strings.TrimSuffix(labels["resource"]+"."+labels["group"], ".")
	switch name {
	case processStart:
		f.Started = at
	case buildInfo:
		f.Minor, _ = strconv.Atoi(strings.TrimRight(labels["minor"], "+"))
		f.Version = labels["git_version"]
	case requests:
		if labels["resource"] == config.Secrets.Resource && labels["verb"] == "PUT" {
			f.SecretUpdates += int(value)
		}
	case etcdCalls:
		if labels["grpc_service"] == "etcdserverpb.Watch" && labels["grpc_code"] == "Unavailable" {
			f.BrokenWatches += int(value)
		}
	case listed:
		// From 1.37 the watch cache has series of its own.
		if labels["storage"] != "watchcache" {
			f.Listed[resource] += int(value)
		}
	case cacheChecks:
		if labels["status"] == "success" {
			f.CacheChecks[resource] = int(value)
		} else if labels["status"] == "failure" && value > 0 {
			f.StaleCaches = append(f.StaleCaches, resource)
		}
	case etcdLatency:
		if value > 0 {
			f.timings[value] = struct{}{}
		}
	case configPrefix + "last_config_info":
		if value == 1 {
			f.Hash = config.Hash(labels["hash"])
		}
	case configPrefix + "automatic_reload_last_timestamp_seconds":
		if labels["status"] == "success" {
			f.Reloaded = at
		} else {
			f.ReloadFailed = at
		}
	case transformations:
		f.Transforms = true
		series, ok := Series{labels["resource"], labels["transformer_prefix"]}, labels["status"] == "OK"
		switch {
		case reading && ok:
			f.Reads[series] = value
		case reading:
			f.Misses[series] += value
		case ok:
			f.Writes[series] = value
		}
	case kmsOperations:
		if reading {
			f.KMSReads[KMSKeyID{labels["provider_name"], labels["key_id_hash"]}] = value
		}
	case kmsStatus:
		if provider := labels["provider_name"]; at.After(f.KMS[provider].Asked) {
			f.KMS[provider] = KMSKey{IDHash: labels["key_id_hash"], Asked: at}
		}
	}
}

// ReportsHash is true of a server that says which config it loaded, or that it has none.
func (f Facts) ReportsHash() bool { return f.Hash != "" || f.Minor >= hashMinor && !f.Transforms }

// Loaded is when the server last read its config.
func (f Facts) Loaded() time.Time {
	if f.Reloaded.After(f.Started) {
		return f.Reloaded
	}
	return f.Started
}

// SameMoment compares two readings of a process's start, which is known to a hundredth of a second.
// A clock adjustment can shift it by a whole second.
func SameMoment(a, b time.Time) bool {
	apart := a.Sub(b).Abs()
	return apart == 0 || apart == time.Second
}

// ChecksItsCache is true of a server that answers every list from its watch cache, and compares that with etcd.
func (f Facts) ChecksItsCache() bool { return f.Minor >= hashMinor }

// Unconfigured is true of a server that runs without an encryption config.
func (s Server) Unconfigured() bool { return s.Hash == "" && !s.Transforms && !s.AutomaticReload }

// SameProcess tells servers apart by their start, and then by their timings.
func (f Facts) SameProcess(other Facts) bool {
	if f.IDHash != "" && other.IDHash != "" && f.IDHash != other.IDHash {
		return false
	}
	if !SameMoment(f.Started, other.Started) {
		return false
	}
	for timing := range f.timings {
		if _, shared := other.timings[timing]; shared {
			return true
		}
	}
	return len(f.timings) == 0 || len(other.timings) == 0
}
