package history

import (
	"slices"
	"strings"
	"testing"
	"time"
)

var start = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)

func appended(t *testing.T, data map[string]string, r Record) map[string]string {
	t.Helper()
	r.Command = "reencrypt"
	data, err := with(data, r)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestOnlyTheLastRecordsAreKeptButAKeysAgeOutlivesThem(t *testing.T) {
	data := map[string]string{"note": "by hand"}
	for i := range Kept + 10 {
		// Two runs end in each second.
		at := start.Add(time.Duration(i/2) * time.Second)
		data = appended(
			t,
			data,
			Record{
				FinishedAt: at,
				Total:      i,
				Error:      strings.Repeat("e", 1<<20),
				Keys:       []Key{{Fingerprint: "a", Active: true, Since: at}},
			},
		)
	}
	records, damaged := parse(data)
	if len(data) != Kept+1 || !slices.Equal(damaged, []string{"note"}) || len(records[0].Error) != longestError {
		t.Fatalf("%d entries, of which %v are not records", len(data), damaged)
	}
	for i, r := range records {
		if r.Total != i+10 {
			t.Fatalf("record %d is of run %d", i, r.Total)
		}
	}
	if since := Since(records, "a"); !since.Equal(start) {
		t.Errorf("the key is in use since %v", since)
	}
}

func TestAKeyOfUnknownAgeStaysSo(t *testing.T) {
	data := appended(t, nil,
		Record{FinishedAt: start, Keys: []Key{{Fingerprint: "a", Active: true}, {Fingerprint: "b"}}})
	data = appended(
		t,
		data,
		Record{
			FinishedAt: start,
			Keys:       []Key{{Fingerprint: "a", Since: start}, {Fingerprint: "b", Since: start}, {Since: start}},
		},
	)
	records, _ := parse(data)
	if a, b, none := Since(records, "a"), Since(
		records,
		"b",
	), Since(records, ""); !a.IsZero() || b.IsZero() ||
		!none.IsZero() {
		t.Errorf("got %v, %v and %v", a, b, none)
	}
}
