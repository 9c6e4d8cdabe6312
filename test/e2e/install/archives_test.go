//go:build dist

package install

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

const (
	maxLinuxBinary = 50 << 20
	builtManifest  = "dist/krew/secrets.yaml"
)

var hostOnly = flag.Bool("host-only", false, "expect an archive for this platform alone")

func platforms() []string {
	if *hostOnly {
		return []string{runtime.GOOS + "/" + runtime.GOARCH}
	}
	return []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64", "windows/amd64", "windows/arm64"}
}

// release is the spec of the krew manifest that goreleaser wrote.
type release struct {
	Version, Caveats string
	Platforms        []download
}

type download struct {
	URI      string               `json:"uri"`
	SHA256   string               `json:"sha256"`
	Bin      string               `json:"bin"`
	Selector metav1.LabelSelector `json:"selector"`
}

func readRelease(t *testing.T) release {
	t.Helper()
	var manifest struct{ Spec release }
	harness.Must(t, yaml.Unmarshal(readFile(t, builtManifest), &manifest))
	return manifest.Spec
}

func (r release) download(t *testing.T, goos, goarch string) download {
	t.Helper()
	i := slices.IndexFunc(r.Platforms, func(d download) bool {
		return d.Selector.MatchLabels["os"] == goos && d.Selector.MatchLabels["arch"] == goarch
	})
	if i < 0 {
		t.Fatalf("the manifest has nothing for %s/%s", goos, goarch)
	}
	return r.Platforms[i]
}

// archive returns a path below the checkout.
func (d download) archive() string { return filepath.Join("dist", path.Base(d.URI)) }

func readFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(harness.Root, name))
	harness.Must(t, err)
	return data
}

func TestTheCommittedManifestsAreWhatAReleaseWrites(t *testing.T) {
	committed := readFile(t, "plugins.yaml")
	if !bytes.Equal(committed, readFile(t, "plugins/secrets.yaml")) {
		t.Error("the two manifests differ")
	}
	checksum := regexp.MustCompile(`sha256: [0-9a-f]{64}\n`)
	if !bytes.Equal(checksum.ReplaceAll(committed, nil), checksum.ReplaceAll(readFile(t, builtManifest), nil)) {
		t.Errorf("plugins.yaml differs from %s in more than checksums; run 'make dist'", builtManifest)
	}
}

func TestArchives(t *testing.T) {
	r := readRelease(t)
	for _, platform := range platforms() {
		t.Run(platform, func(t *testing.T) {
			goos, goarch, _ := strings.Cut(platform, "/")
			d := r.download(t, goos, goarch)
			data := readFile(t, d.archive())
			sum := fmt.Sprintf("%x", sha256.Sum256(data))
			if sum != d.SHA256 || !bytes.Contains(readFile(t, "dist/checksums.txt"),
				[]byte(sum+"  "+path.Base(d.URI)+"\n")) {
				t.Errorf("the manifest or checksums.txt lacks the archive's checksum, %s", sum)
			}
			files := unpack(t, d.archive(), data)
			if len(files) != 2 || !bytes.Equal(files["LICENSE"], readFile(t, "LICENSE")) {
				t.Errorf("want the binary and LICENSE alone, but there are %d files", len(files))
			}
			checkBuild(t, files[d.Bin], goos, goarch)
			if goos == "linux" {
				checkELF(t, files[d.Bin])
			}
		})
	}
}

// unpack also demands that nothing in a file's header depends on when or where it was built.
func unpack(t *testing.T, name string, data []byte) map[string][]byte {
	t.Helper()
	files := map[string][]byte{}
	add := func(info fs.FileInfo, content io.Reader) {
		mode := fs.FileMode(0o755)
		if info.Name() == "LICENSE" {
			mode = 0o644
		}
		if info.Mode() != mode || !info.ModTime().Equal(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)) {
			t.Errorf("%s has the mode %s and the time %s", info.Name(), info.Mode(), info.ModTime())
		}
		var err error
		files[info.Name()], err = io.ReadAll(content)
		harness.Must(t, err)
	}
	if filepath.Ext(name) == ".zip" {
		archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
		harness.Must(t, err)
		for _, file := range archive.File {
			content, err := file.Open()
			harness.Must(t, err)
			add(file.FileInfo(), content)
		}
		return files
	}
	stream, err := gzip.NewReader(bytes.NewReader(data))
	harness.Must(t, err)
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		harness.Must(t, err)
		if header.Uid != 0 || header.Gid != 0 {
			t.Errorf("%s belongs to %d:%d", header.Name, header.Uid, header.Gid)
		}
		add(header.FileInfo(), archive)
	}
}

func checkBuild(t *testing.T, binary []byte, goos, goarch string) {
	t.Helper()
	build, err := buildinfo.Read(bytes.NewReader(binary))
	harness.Must(t, err)
	for key, value := range map[string]string{"GOOS": goos, "GOARCH": goarch, "CGO_ENABLED": "0", "-trimpath": "true"} {
		if !slices.Contains(build.Settings, debug.BuildSetting{Key: key, Value: value}) {
			t.Errorf("not built with %s=%s: %v", key, value, build.Settings)
		}
	}
}

func checkELF(t *testing.T, binary []byte) {
	t.Helper()
	if len(binary) >= maxLinuxBinary {
		t.Errorf("the binary has %d MiB, and must stay under %d", len(binary)>>20, maxLinuxBinary>>20)
	}
	file, err := elf.NewFile(bytes.NewReader(binary))
	harness.Must(t, err)
	for _, section := range []string{".interp", ".dynamic", ".symtab", ".debug_info"} {
		if file.Section(section) != nil {
			t.Errorf("the binary is not static and stripped: it has %s", section)
		}
	}
}
