package files

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// maxAliased is the most that aliases may add to a YAML document.
const maxAliased = 1 << 20

// CheckAliases refuses a YAML document that its aliases would blow up. The YAML libraries
// count only nodes, and so let one long string be repeated until memory runs out.
func CheckAliases(document *yaml.Node) error {
	left := maxAliased
	var fits func(node *yaml.Node, aliased bool) bool
	fits = func(node *yaml.Node, aliased bool) bool {
		if aliased {
			const perNode = 16 // This also bounds the depth of an alias that holds itself.
			left -= perNode + len(node.Value)
		}
		if left < 0 || node.Alias != nil && !fits(node.Alias, true) {
			return false
		}
		for _, child := range node.Content {
			if !fits(child, aliased) {
				return false
			}
		}
		return true
	}
	if !fits(document, false) {
		return fmt.Errorf("its YAML aliases expand to more than the limit of %d MiB", maxAliased>>20)
	}
	return nil
}
