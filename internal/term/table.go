package term

import (
	"bufio"
	"cmp"
	"fmt"
	"strings"

	"k8s.io/cli-runtime/pkg/printers"
)

// Table writes rows to stdout with kubectl's own table writer. An empty cell shows as "-".
func (c *Console) Table(header []string, rows [][]string) error {
	c.EndProgress()
	// The table writer makes a write for each cell, and reports errors when it is flushed.
	out := bufio.NewWriter(c.Out)
	table := printers.GetNewTabWriter(out)
	for _, row := range append([][]string{header}, rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(Escape(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return cmp.Or(table.Flush(), out.Flush())
}
