package shell

import (
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestARealShellReadsTheWordsBack(t *testing.T) {
	words := []string{
		"",
		"plain",
		"two words",
		"it's",
		`"$HOME"`,
		"`id`",
		"a\nb",
		"*",
		"~",
		"#x",
		`\`,
		"a;b",
		"{a,b}",
		"x\n",
	}
	alphabet := []rune(" '\"\\$`*?[]{}();&|<>!#~\n\téa-=")
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		word := make([]rune, random.IntN(8))
		for i := range word {
			word[i] = alphabet[random.IntN(len(alphabet))]
		}
		words = append(words, string(word))
	}
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\0' `+Join(words...)).Output()
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00"); !slices.Equal(got, words) {
		t.Errorf("the shell read\n%q\nwant\n%q", got, words)
	}
}
