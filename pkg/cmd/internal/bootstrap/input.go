package bootstrap

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

// input reads the files that flags name, and keeps the first error.
type input struct {
	env *cli.Env
	err error
}

// file returns nil for a flag that was not given.
func (in *input) file(ctx context.Context, path string) *bootstrap.File {
	if path == "" || in.err != nil {
		return nil
	}
	file := &bootstrap.File{}
	file.Name, file.Data, in.err = in.env.Read(ctx, path)
	return file
}

func (in *input) manifests(ctx context.Context, names []string, recursive bool) (manifests []bootstrap.File) {
	for _, name := range names {
		paths, err := manifestPaths(name, recursive)
		if err != nil && in.err == nil {
			in.err = err
		}
		manifests = append(manifests, in.files(ctx, paths)...)
	}
	return manifests
}

func (in *input) files(ctx context.Context, paths []string) (all []bootstrap.File) {
	for _, path := range paths {
		if file := in.file(ctx, path); file != nil {
			all = append(all, *file)
		}
	}
	return all
}

// kustomization builds a folder with the options that kubectl uses.
func (in *input) kustomization(dir string) []bootstrap.File {
	if dir == "" || in.err != nil {
		return nil
	}
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionLegacy
	file := bootstrap.File{Name: "<kustomize " + dir + ">"}
	built, err := krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), dir)
	if err == nil {
		file.Data, err = built.AsYaml()
	}
	if err != nil {
		// kustomize's message can quote a patch or a secretGenerator's values.
		in.err = problem.Failf("kustomize cannot build %s", dir).
			Then("this says why, and may print Secret values", problem.Shell("kubectl", "kustomize", dir)).
			Hintf("if it needs flags, such as --load-restrictor or --enable-helm, pipe that command's output to -f -")
	}
	return []bootstrap.File{file}
}

// manifestPaths takes from a folder the files that kubectl would.
func manifestPaths(name string, recursive bool) (paths []string, err error) {
	if info, _ := os.Stat(name); name == "-" || info == nil || !info.IsDir() {
		return []string{name}, nil
	}
	err = fs.WalkDir(os.DirFS(name), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return problem.Failf("%s: %w", name, err)
		case entry.IsDir() && path != "." && !recursive:
			return fs.SkipDir
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			paths = append(paths, filepath.Join(name, path))
		}
		return nil
	})
	if err == nil && len(paths) == 0 {
		return nil, problem.Failf("%s has no .yaml, .yml or .json file", name).Hintf("-R reads its subfolders too")
	}
	return paths, err
}
