// Package docs puts the manual into the binary, for "kubectl secrets help TOPIC".
package docs

import "embed"

// Pages has a file TOPIC.md for each topic. The patterns leave out code.md and contributing.md,
// which are for contributors.
//
//go:embed [^c]*.md c[^o]*.md
var Pages embed.FS
