package config

import (
	"strings"
	"testing"
	"time"
)

func TestParseNamesTheCauseAndNoKey(t *testing.T) {
	const key = "{name: a, secret: OLD}"
	for text, want := range map[string]string{
		" \n":                          "it is empty",
		"OLD":                          "malformed",
		"secret: OLD":                  "is not an EncryptionConfiguration",
		"HEADER\nresources: [OLD":      "malformed",
		"HEADER\nresources: *OLD":      "malformed",
		"HEADER\nOLD: 1\nOLD: 2":       "malformed",
		"HEADER\nresources: []":        "at least one resource",
		"---\n---\nHEADER\nresources:": "first document",
		"HEADER\nresources: [{resources: [secrets], providers: [{aescbc: {keys: [" + key + "]}, identity: {}}]}]":                "more than one provider",
		"HEADER\nresources: [{resources: [secrets], providers: [{aescbc: {keys: [" + key + "," + key + "]}}]}]":                  "duplicate key name",
		"HEADER\nresources: [{resources: ['*.'], providers: [identity: {}]}, {resources: [secrets], providers: [identity: {}]}]": "masked",
		"HEADER\nresources: [{resources: [secrets], providers: [{aescbc: {keys: [" + key + "]}}]}," +
			"{resources: [secrets], providers: [{aescbc: {keys: [{name: a, secret: NEW}]}}]}]": "duplicate key name",
	} {
		_, err := Parse([]byte(expand(text)))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), oldSecret[:8]) {
			t.Errorf("Parse(%q) = %v, want %q and no key", text, err, want)
		}
	}
}

func TestStage(t *testing.T) {
	hand, other := Key{Provider: AESCBC, Name: "key1"}, Key{Provider: Secretbox, Name: "key2"}
	older, newer := Key{
		Provider: AESCBC,
		Name:     "key-20250101T000000Z-aaaa",
	}, Key{
		Provider: AESCBC,
		Name:     "aescbckey-2025-01-01T03:00:00+01:00",
	}
	kms := Key{Provider: KMSv2, Name: "vault"}
	for _, c := range []struct {
		keys []Key
		want Stage
	}{
		{[]Key{Plaintext}, StageStart},
		{[]Key{hand, Plaintext}, StageStart},
		{[]Key{hand, other}, StageRotate},
		{[]Key{hand, older}, StagePrepare},
		{[]Key{older, hand}, StageRotate},
		{[]Key{older, hand, newer}, StagePrepare},
		{[]Key{newer, older}, StageRotate},
		{[]Key{older, kms, Plaintext}, StageFinished},
		{[]Key{kms, older}, StageRotate},
		{[]Key{kms}, StageStart},
		{[]Key{Plaintext, older}, StagePrepare},
	} {
		if got := (Layout{{Keys: c.keys}}).Stage(); got != c.want {
			t.Errorf("%v is at stage %s, want %s", c.keys, got, c.want)
		}
	}
}

func TestANewKeyIsNewestEvenIfTheClockWentBack(t *testing.T) {
	layout := Layout{{Keys: []Key{{Provider: AESCBC, Name: newName}}}}
	created, _ := layout.Writer().Created()
	key, _ := NewMint(created.Add(-time.Minute), layout).key(AESCBC)
	layout[0].Keys = append(layout[0].Keys, key)
	if prepared, ok := layout.Prepared(); !ok || prepared != key {
		t.Errorf("%v is not the prepared key", key)
	}
}

func TestANewKeyDoesNotInheritADateInTheFuture(t *testing.T) {
	now := time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	key, _ := NewMint(now, Layout{{Keys: []Key{{Provider: AESCBC, Name: newName}}}}).key(AESCBC)
	if created, _ := key.Created(); !created.Equal(now) {
		t.Errorf("%v is not dated %v", key, now)
	}
}

func TestKeyOfValue(t *testing.T) {
	known := []Key{{Provider: AESCBC, Name: "a"}, {Provider: AESCBC, Name: "a:b"}}
	for value, want := range map[string]Key{
		"k8s\x00...":                                              Plaintext,
		"k8s:enc:aescbc:v1:a:b:\x01":                              {Provider: AESCBC, Name: "a:b"},
		"k8s:enc:aescbc:v1:a:\x01":                                {Provider: AESCBC, Name: "a"},
		"k8s:enc:aesgcm:v1:lost:\xff:x":                           {Provider: AESGCM, Name: "lost"},
		"k8s:enc:kms:v2:vault:\x0a":                               {Provider: KMSv2, Name: "vault"},
		"k8s:enc:aescbc:v1:aescbckey-2025-01-01T03:00:00+01:00:x": {Provider: AESCBC, Name: "aescbckey-2025-01-01T03:00:00+01:00"},
		"k8s:enc:new:v9:x:":                                       {Provider: "unknown", Name: "unknown"},
	} {
		if got := KeyOfValue([]byte(value), known); got != want {
			t.Errorf("KeyOfValue(%q) = %v, want %v", value, got, want)
		}
	}
}

func FuzzRotation(f *testing.F) {
	f.Add(
		[]byte(
			expand(
				"HEADER\nresources:\n- resources: [secrets]\n  providers:\n  - aescbc:\n      keys:\n      - name: a\n        secret: OLD\n  - identity: {}\n",
			),
		),
	)
	f.Add(
		[]byte(
			expand(
				"HEADER\nresources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: a, secret: OLD}]}}]}]"),
		),
	)
	f.Fuzz(func(t *testing.T, data []byte) {
		original, err := Parse(data)
		if err != nil {
			return
		}
		c, err := original.AddKey(Secretbox, fixedMint)
		if err == nil {
			c, err = c.Promote(promotePrepared)
		}
		if err == nil && len(original.Layout.Lacking(c.Layout)) > 0 {
			t.Fatalf("a key was lost:\n%s", c.Bytes())
		}
		if err == nil {
			_, _ = c.Retire(false)
		}
	})
}
