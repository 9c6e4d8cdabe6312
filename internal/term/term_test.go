package term

import (
	"strings"
	"testing"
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
		done, total int
		bar         bool
		want        string
	}{
		{0, 0, true, "Work (2s)"},
		{50, 0, true, "Work 50, 25/s"},
		{50, 200, false, "Work 50/200, 25/s, 6s left"},
		{50, 200, true, "Work [=====               ] 50/200, 25/s, 6s left"},
	} {
		if got := progressText("Work", c.done, c.total, 2*time.Second, c.bar); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
