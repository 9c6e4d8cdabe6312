package prune

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune"
)

// Fewer Secrets than this are easier to check one by one.
const smallestFamily = 10

var (
	// generatedPart has a digit or no vowel, as hashes, counters and Kubernetes' random suffixes do.
	generatedPart = regexp.MustCompile(`\b(?:[a-z]*[0-9][a-zA-Z0-9]*|[b-df-hj-np-tv-z]{5,}|[a-f]{8,})\b`)
	generatedRun  = regexp.MustCompile(`\*(?:[-.:]\*)+`)
)

func withoutGeneratedParts(text string) string {
	return generatedRun.ReplaceAllString(generatedPart.ReplaceAllString(text, "*"), "*")
}

// foldFamilies gives one item, their oldest, for Secrets whose names and reasons differ only in generated parts.
func foldFamilies(items []prune.Item) []prune.Item {
	type family struct {
		namespace, pattern, traits string
	}
	families, members := make([]family, len(items)), map[family][]int{}
	// Most reasons repeat, and matching them is the slow part.
	reasons := map[string]string{}
	for i, item := range items {
		if reasons[item.Reason] == "" {
			reasons[item.Reason] = withoutGeneratedParts(item.Reason)
		}
		families[i] = family{item.Namespace, withoutGeneratedParts(item.Name), strings.Join([]string{
			string(item.Verdict), string(item.Action), string(item.Type), item.WrittenBy,
			reasons[item.Reason], string(item.Outcome), item.Error,
		}, "\n")}
		members[families[i]] = append(members[families[i]], i)
	}
	var rows []prune.Item
	for i, item := range items {
		switch indexes := members[families[i]]; {
		case len(indexes) < smallestFamily:
			rows = append(rows, item)
		case indexes[0] == i:
			oldest, reasonsDiffer := item, false
			for _, k := range indexes {
				reasonsDiffer = reasonsDiffer || items[k].Reason != item.Reason
				if items[k].Created.Before(oldest.Created) {
					oldest = items[k]
				}
			}
			if reasonsDiffer {
				oldest.Reason = "for the oldest, " + oldest.Reason
			}
			oldest.Name = fmt.Sprintf("%s (%d Secrets)", families[i].pattern, len(indexes))
			rows = append(rows, oldest)
		}
	}
	return rows
}
