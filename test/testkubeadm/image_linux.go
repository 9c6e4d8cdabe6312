package testkubeadm

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// Image is a container image with one program, which needs no shared library.
type Image struct {
	// Name is in full, such as test.invalid/server:1. A Pod would pull the tag "latest".
	Name string
	// Program is a file on this machine. It goes into /usr/local/bin and is the entrypoint.
	Program string
	Args    []string
	// Shell puts the program at /bin/sh too, for busybox.
	Shell bool
}

// Load puts an image on every node.
func (c *Cluster) Load(ctx context.Context, image Image) error {
	archive, err := image.archive()
	if err != nil {
		return fmt.Errorf("building %s: %w", image.Name, err)
	}
	for _, node := range c.Nodes {
		command := node.Command(ctx, "ctr", "--namespace=k8s.io", "images", "import", "-")
		command.Stdin = bytes.NewReader(archive)
		if err := run(command); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) loadControlPlane(ctx context.Context) error {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	etcd, err := testplane.Etcd(ctx)
	if err != nil {
		return err
	}
	images := []Image{
		{Name: "test.invalid/pause:local", Program: busybox, Args: []string{"sleep", "1000d"}},
		{Name: "registry.k8s.io/etcd:3.7.0-0", Program: etcd},
	}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		images = append(
			images,
			Image{
				Name:    "registry.k8s.io/" + name + ":v" + testplane.DefaultVersion,
				Program: filepath.Join(c.programs, name),
			},
		)
	}
	return testplane.Each(ctx, len(images), func(ctx context.Context, i int) error { return c.Load(ctx, images[i]) })
}

// archive returns the image as "docker save" would.
func (i Image) archive() ([]byte, error) {
	entrypoint := "/usr/local/bin/" + filepath.Base(i.Program)
	layer, err := i.layer(entrypoint)
	if err != nil {
		return nil, err
	}
	args, err := json.Marshal(i.Args)
	if err != nil {
		return nil, err
	}
	return tarOf(map[string][]byte{
		"layer.tar": layer,
		"manifest.json": fmt.Appendf(nil, `[{"RepoTags": [%q], "Config": "config.json", "Layers": ["layer.tar"]}]`,
			i.Name),
		"config.json": fmt.Appendf(nil,
			`{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]},
			"config": {"Env": ["PATH=/usr/local/bin"], "Entrypoint": [%q], "Cmd": %s}}`, runtime.GOARCH,
			sha256.Sum256(layer), entrypoint, args),
	})
}

func (i Image) layer(entrypoint string) ([]byte, error) {
	program, err := os.ReadFile(i.Program)
	if err != nil {
		return nil, err
	}
	parsed, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{entrypoint: program}
	if i.Shell {
		files["/bin/sh"] = program
	}
	// conda-forge's builds name a loader, although they load nothing.
	for _, segment := range parsed.Progs {
		if segment.Type != elf.PT_INTERP {
			continue
		}
		name, err := io.ReadAll(segment.Open())
		if err != nil {
			return nil, err
		}
		loader := strings.TrimRight(string(name), "\x00")
		files[loader], err = os.ReadFile(loader)
		if err != nil {
			return nil, err
		}
	}
	return tarOf(files)
}

func tarOf(files map[string][]byte) ([]byte, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for name, data := range files {
		if err := writer.WriteHeader(
			&tar.Header{Name: strings.TrimPrefix(name, "/"), Mode: 0o755, Size: int64(len(data))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(data); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}
