package term

import (
	"fmt"
	"io"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
)

func BenchmarkTableOfTenThousandRows(b *testing.B) {
	console := Console{IOStreams: genericiooptions.IOStreams{Out: io.Discard}}
	rows := make([][]string, 10_000)
	for i := range rows {
		rows[i] = []string{
			fmt.Sprint("team-", i/10),
			fmt.Sprint("secret-", i%10),
			"unreferenced",
			"report",
			"nothing names it",
		}
	}
	for b.Loop() {
		if err := console.Table([]string{"NAMESPACE", "NAME", "VERDICT", "ACTION", "REASON"}, rows); err != nil {
			b.Fatal(err)
		}
	}
}
