package problem_test

import (
	"fmt"

	internal "github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/problem"
)

// rotate stands for a call such as encrypt.RotateKeys.
func rotate() error {
	return fmt.Errorf("rotating: %w",
		internal.Refusef("cp2 is down").Hintf("start it, then run the same command again"))
}

func Example() {
	if err := rotate(); problem.IsRefusal(err) {
		fmt.Println("refused:", err)
		for _, hint := range problem.Hints(err) {
			fmt.Println(hint)
		}
	}
	// Output:
	// refused: rotating: cp2 is down
	// start it, then run the same command again
}
