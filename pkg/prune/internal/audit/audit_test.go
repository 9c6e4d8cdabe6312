package audit

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

func line(stage, verb, more string) string {
	return fmt.Sprintf(
		`{"auditID":"1","stage":%q,"verb":%q,"user":{"username":"ci"},"stageTimestamp":"2030-01-01T00:00:00.000000Z",`+
			`"objectRef":{"resource":"secrets","namespace":"a","name":"db"}%s}`+"\n",
		stage,
		verb,
		more,
	)
}

func zip(t *testing.T, text string) string {
	t.Helper()
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, err := writer.Write([]byte(text))
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	return zipped.String()
}

func TestWhatCountsAsARead(t *testing.T) {
	get, write, asked := line("ResponseComplete", "get", ""), line(
		"ResponseComplete",
		"update",
		"",
	), line("RequestReceived", "watch", "")
	zipped := zip(t, write+get)
	for name, test := range map[string]struct{ log, want string }{
		"a get":               {get, "read"},
		"a write":             {write, "unread"},
		"our own":             {line("ResponseComplete", "get", `,"userAgent":"kubectl-secrets/v1"`), "unread"},
		"a refused watch":     {asked + line("ResponseComplete", "watch", `,"responseStatus":{"code":403}`), "unread"},
		"an unanswered watch": {asked, "read"},
		"in any namespace":    {strings.Replace(get, `"namespace":"a",`, "", 1), "read"},
		"in another":          {strings.Replace(get, `"a"`, `"b"`, 1), "unread"},
		"another group":       {strings.Replace(get, `"resource"`, `"apiGroup":"x.io","resource"`, 1), "unread"},
		"saved on Windows":    {"\ufeff" + strings.ReplaceAll(write+"\n"+get, "\n", "\r\n"), "read"},
		"a webhook's batch":   {`{"items":[` + write + "," + get + "]}", "read"},
		"a long line":         {line("ResponseComplete", "get", `,"responseObject":"`+strings.Repeat("x", 1<<20)+`"`), "read"},
		"still being written": {write + get[:40], "unread, cut short"},
		"joined archives":     {zip(t, write) + zip(t, get), "read"},
		"a damaged archive":   {zipped[:len(zipped)-12], "unexpected EOF"},
		"text":                {write + "AUDIT: id=1\n" + get, "line 2 is not"},
		"other JSON":          {`{"protoPayload":{}}`, "line 1 is not"},
	} {
		log, got := NewLog(), "unread"
		err := log.Add(t.Context(), name, strings.NewReader(test.log))
		if _, read := log.LastRead("a", "db"); read {
			got = "read"
		}
		if len(log.CutShort) > 0 {
			got += ", cut short"
		}
		if err == nil && got != test.want || err != nil && !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("%s: got %s and %v, want %s", name, got, err, test.want)
		}
	}
}

func TestAListByLabelIsASearch(t *testing.T) {
	secret := &inventory.Secret{
		Metadata: inventory.Metadata{Namespace: "a", Labels: map[string]string{"kind": "login"}},
	}
	for _, c := range []struct {
		namespace, query string
		want             bool
	}{
		{"a", "labelSelector=kind%3Dlogin&limit=500", true},
		{"", "labelSelector=kind", true},
		{"b", "labelSelector=kind", false},
		{"a", "labelSelector=kind%3Dother", false},
		{"a", "labelSelector=owner%21%3Dhelm", false},
		{"a", "limit=500", false},
	} {
		event := line("ResponseComplete", "list", `,"requestURI":"/api/v1/secrets?`+c.query+`"`)
		log := NewLog()
		err := log.Add(t.Context(), "log",
			strings.NewReader(strings.Replace(event, `"a","name":"db"`, `"`+c.namespace+`"`, 1)))
		if _, found := log.SearchFor(secret); err != nil || found != c.want {
			t.Errorf("%+v: got %t and %v", c, found, err)
		}
	}
}
