package problem

import (
	"errors"
	"fmt"
	"slices"
	"testing"
)

func TestLines(t *testing.T) {
	cp1, cp2 := errors.New("cp1: down"), errors.New("cp2: said\nerror: forged")
	both := errors.Join(cp1, cp2)
	for _, c := range []struct {
		err  error
		want []string
	}{
		{cp2, []string{cp2.Error()}},
		{Failf("reading: %w", errors.Join(cp1)), []string{"reading: cp1: down"}},
		{fmt.Errorf("%w and %w", cp1, cp1), []string{"cp1: down and cp1: down"}},
		{both, []string{"cp1: down", cp2.Error()}},
		{Refusef("2 servers are not ready: %w", both), []string{"2 servers are not ready:", "  - cp1: down", "  - " + cp2.Error()}},
		{fmt.Errorf("rotating: %w", Failf("not ready: %w", both)), []string{"rotating: not ready:", "  - cp1: down", "  - " + cp2.Error()}},
	} {
		if got := Lines(c.err); !slices.Equal(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestHintsOfJoinedErrorsAreGivenOnce(t *testing.T) {
	err := Refusef(
		"%w",
		errors.Join(Failf("a").Hintf("start it"), Failf("b").Hintf("start it").Hintf("or ignore it")),
	).Hintf("run again")
	if got, want := Hints(fmt.Errorf("x: %w", err)), []string{
		"start it",
		"or ignore it",
		"run again",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
