package term

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/cli-runtime/pkg/genericiooptions"
)

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		`plain "é" \n`:  `plain "é" \n`,
		"\x1b[2Jgone":   `\x1b[2Jgone`,
		"a\nerror: b\r": `a\nerror: b\r`,
		"\u009b\u202e":  `\u009b\u202e`,
		"\xff\t":        `\xff\t`,
	} {
		if got := Escape(text); got != want {
			t.Errorf("Escape(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestTableAlignsAndEscapes(t *testing.T) {
	var out strings.Builder
	console := Console{IOStreams: genericiooptions.IOStreams{Out: &out}}
	if err := console.Table([]string{"NAME", "NOT-AFTER"}, [][]string{{"a\tlong", ""}, {"b", "x"}}); err != nil {
		t.Fatal(err)
	}
	if want := "NAME      NOT-AFTER\na\\tlong   -\nb         x\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}

func TestProgressText(t *testing.T) {
	for _, c := range []struct {
		done, total, room int
		bar               bool
		want              string
	}{
		{0, 0, 80, true, "Work (2s)"},
		{50, 0, 80, true, "Work 50, 25/s"},
		{50, 200, 80, false, "Work 50/200, 25/s, 6s left"},
		{50, 200, 80, true, "Work [=====               ] 50/200, 25/s, 6s left"},
		{50, 200, 40, true, "Work 50/200, 25/s, 6s left"},
		{50, 200, 15, true, "Work 50/200,..."},
	} {
		if got := (position{"Work", c.done, c.total}).describe(2*time.Second, c.room, c.bar); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestALogGetsALineForEachChangeAndOtherwiseEveryThirtySeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		console := Console{IOStreams: genericiooptions.IOStreams{ErrOut: &log}}
		console.Progress("Starting", 0, 0)
		time.Sleep(time.Second)
		console.Progress("Waiting for cp1, cp2", 0, 0)
		time.Sleep(40 * time.Second)
		console.Progress("Waiting for cp2", 0, 0)
		time.Sleep(10 * time.Second)
		for done := 1; done <= 4; done++ {
			console.Progress("Rewriting", done*10, 100)
			time.Sleep(2 * time.Second)
		}
		console.EndProgress()
		want := "Waiting for cp1, cp2 (1s)\nWaiting for cp1, cp2 (31s)\nWaiting for cp2 (1s)\n" +
			"Rewriting 10/100, 10/s, 9s left\nRewriting 40/100, 6/s, 11s left\n"
		if log.String() != want {
			t.Errorf("got\n%swant\n%s", &log, want)
		}
	})
}
