package term

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

const spinVariable = "TERM_TEST_SPIN"

// TestMain doubles as a program that spins, because the library measures its process's standard input.
func TestMain(m *testing.M) {
	if activity := os.Getenv(spinVariable); activity != "" {
		console := Console{IOStreams: genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}}
		console.Progress(activity, 50, 200)
		time.Sleep(time.Hour)
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openTerminal returns a pseudo-terminal: the screen's end, and the program's.
func openTerminal(t *testing.T, width int) (screen, program *os.File) {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	fd := int(screen.Fd())
	must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: uint16(width)}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	must(t, err)
	program, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { _, _ = screen.Close(), program.Close() })
	return screen, program
}

func TestTheSpinnerKeepsToItsLine(t *testing.T) {
	invisible := regexp.MustCompile(`\x1b\[[0-9]*[mK]|\r`)
	for _, c := range []struct{ width, inputWidth int }{{12, 12}, {40, 40}, {50, 50}, {80, 80}, {132, 132}, {132, 60}} {
		for _, activity := range []string{"Rewriting", strings.Repeat("Waiting for cp1, ", 10), strings.Repeat("節点é", 40)} {
			t.Run(fmt.Sprint(c, len(activity)), func(t *testing.T) {
				t.Parallel()
				screen, output := openTerminal(t, c.width)
				_, input := openTerminal(t, c.inputWidth)
				spinning := exec.CommandContext(t.Context(), os.Args[0])
				spinning.Env = []string{spinVariable + "=" + activity, "TERM=xterm"}
				spinning.Stdin, spinning.Stdout, spinning.Stderr = input, output, output
				must(t, spinning.Start())
				must(t, output.Close())
				t.Cleanup(func() { _ = spinning.Wait() }) // The test's context has killed it.

				shown := bufio.NewReader(screen)
				for frames := 0; frames < 3; {
					frame, err := shown.ReadString('\r')
					must(t, err)
					frame = invisible.ReplaceAllString(frame, "")
					if strings.ContainsAny(frame, "\x1b\n") {
						t.Fatalf("the cursor left the line: %q", frame)
					}
					// No character takes more columns than bytes, and the glyph's three take one.
					if len(frame)-2 >= c.width {
						t.Fatalf("a frame would wrap: %q", frame)
					}
					if frame != "" {
						frames++
					}
					if frame != "" && c.width >= 80 && !strings.Contains(frame, " left") {
						t.Fatalf("the figures were cut off: %q", frame)
					}
				}
			})
		}
	}
}
