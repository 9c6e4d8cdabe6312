package etcdsnapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// write is a deletion if it has no value.
type write struct{ path, value string }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// database files the writes as etcd does. The end-to-end tests read a real etcd's snapshots.
func database(t testing.TB, bucket string, writes []write) []byte {
	t.Helper()
	db, err := bbolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bbolt.Options{NoSync: true})
	must(t, err)
	defer db.Close()
	must(t, db.Update(func(tx *bbolt.Tx) error {
		revisions, err := tx.CreateBucket([]byte(bucket))
		must(t, err)
		for i, w := range writes {
			revision := append(binary.BigEndian.AppendUint64(nil, uint64(i+1)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
			kv := &mvccpb.KeyValue{Key: []byte(w.path)}
			if w.value == "" {
				revision = append(revision, 't')
			} else {
				kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease = []byte(w.value), 1, int64(
					i+1,
				), 1, int64(i%2)
			}
			data, err := proto.Marshal(kv)
			must(t, err)
			must(t, revisions.Put(revision, data))
		}
		return nil
	}))
	var data bytes.Buffer
	must(t, db.View(func(tx *bbolt.Tx) error { _, err := tx.WriteTo(&data); return err }))
	return data.Bytes()
}

func withChecksum(data []byte) []byte {
	digest := sha256.Sum256(data)
	return slices.Concat(data, digest[:])
}

func open(t testing.TB, data []byte) (*File, error) {
	t.Helper()
	name := filepath.Join(t.TempDir(), "snapshot.db")
	must(t, os.WriteFile(name, data, 0o400))
	return Open(t.Context(), name, "/registry")
}

func randomWrites(count int) (writes []write, live map[string]string) {
	random, live := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for i := range count {
		n := random.IntN(count / 4)
		w := write{path: fmt.Sprintf("/registry/secrets/ns/%s%d", strings.Repeat("n", n%200), n)}
		delete(live, w.path)
		if random.IntN(5) > 0 {
			w.value = fmt.Sprint(i, strings.Repeat("v", random.IntN(3000)))
			live[w.path] = w.value
		}
		writes = append(writes, w)
	}
	return append(writes, write{"compact_rev_key", "7"}), live
}

func TestScanGivesTheLastWriteOfEachPathHoweverItIsDivided(t *testing.T) {
	writes, want := randomWrites(2000)
	f, err := open(t, withChecksum(database(t, "key", writes)))
	must(t, err)
	for _, limits := range [][2]int{{f.keysAtOnce, f.bytesAtOnce}, {300, 100_000}} {
		f.keysAtOnce, f.bytesAtOnce = limits[0], limits[1]
		got, visits := map[string]string{}, 0
		must(t, f.Scan(t.Context(), func(path string, value []byte) { got[path], visits = string(value), visits+1 }))
		if !maps.Equal(got, want) || visits != len(want) {
			t.Errorf("limits %v: %d visits to %d paths, want %d", limits, visits, len(got), len(want))
		}
	}
}

func TestSweepFindsEveryValueEverWritten(t *testing.T) {
	writes, _ := randomWrites(4000)
	f, err := open(t, database(t, "key", writes))
	must(t, err)
	found := 0
	must(t, f.Sweep(t.Context(), func(string, []byte) { found++ }))
	if want := len(slices.DeleteFunc(writes, func(w write) bool { return w.value == "" })) - 1; found != want {
		t.Errorf("found %d values, want %d", found, want)
	}
}

func TestAFileThatIsNoWholeSnapshotIsNamedAsSuch(t *testing.T) {
	writes, _ := randomWrites(200)
	whole := database(t, "key", writes)
	flipped := withChecksum(whole)
	flipped[len(whole)/2]++
	wiped := slices.Concat(whole[:2*os.Getpagesize()], bytes.Repeat([]byte{0xff}, len(whole)-2*os.Getpagesize()))
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"empty":               {nil, "it is empty"},
		"text":                {[]byte("apiVersion: v1\nkind: Secret\n"), "not an etcd snapshot"},
		"gzip":                {[]byte("\x1f\x8b\x08"), "unpack it first"},
		"another database":    {database(t, "users", writes), "another program's"},
		"another prefix":      {database(t, "key", []write{{"/other/a", "b"}}), "--etcd-prefix"},
		"cut anywhere":        {whole[:len(whole)/2+7], "truncated"},
		"cut at a page":       {whole[:3*os.Getpagesize()], "truncated"},
		"only a first sector": {whole[:sector], "truncated"},
		"one byte changed":    {flipped, "checksum"},
		"pages overwritten":   {wiped, "damaged"},
	} {
		f, err := open(t, c.data)
		if err == nil {
			err = f.Scan(t.Context(), func(string, []byte) {})
		}
		if err == nil || !strings.Contains(fmt.Sprint(err, problem.Hints(err)), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestScanHistoryAddsTheLastValueOfWhatWasDeleted(t *testing.T) {
	const a, b, c = "/registry/secrets/a", "/registry/secrets/b", "/registry/pods/c"
	f, err := open(t, database(t, "key", []write{{a, "1"}, {a, "2"}, {a, ""}, {b, "1"}, {b, ""}, {b, "3"}, {c, "1"}}))
	must(t, err)
	var got []string
	must(t, f.ScanHistory(t.Context(), "/registry/secrets/", func(path string, value []byte, deleted bool) {
		got = append(got, fmt.Sprintf("%s=%s %v", path, value, deleted))
	}))
	if want := []string{b + "=3 false", a + "=2 true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRemnantsAreTheValuesThatLostTheirStart(t *testing.T) {
	page := os.Getpagesize()
	live := database(t, "key", []write{{"/registry/secrets/live", strings.Repeat("l", 3*page)}})
	// node is a freed node whose one value fills three pages but for some padding.
	node := func(id int) []byte {
		data := bytes.Repeat([]byte("v"), 3*page)
		binary.LittleEndian.PutUint64(data, uint64(id))
		binary.LittleEndian.PutUint16(data[flagsAt:], leafPage)
		binary.LittleEndian.PutUint32(data[overflowAt:], 2)
		copy(data[len(data)-20:], "END"+strings.Repeat("\x00", 17))
		return data
	}
	next := len(live) / page
	for name, c := range map[string]struct {
		free []byte
		want string
	}{
		"nothing free":   {nil, ""},
		"zeros":          {make([]byte, 2*page), ""},
		"a whole node":   {node(next), ""},
		"a tail":         {node(0)[page:], "END true;"},
		"a middle":       {slices.Concat(node(0)[page:2*page], node(next+1)), "vvv false;"},
		"two tails":      {slices.Concat(node(0)[2*page:], node(0)[2*page:]), "END true;END true;"},
		"a node, a tail": {slices.Concat(node(next), node(0)[2*page:]), "END true;"},
	} {
		f, err := open(t, slices.Concat(live, c.free))
		must(t, err)
		got := ""
		must(
			t,
			f.Remnants(t.Context(),
				func(rest []byte, ends bool) { got += fmt.Sprintf("%s %v;", rest[len(rest)-3:], ends) }),
		)
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
