export CGO_ENABLED := 0

BINARY := bin/kubectl-secrets
BINDIR ?= $(or $(shell go env GOBIN),$(shell go env GOPATH)/bin)

# The release builds take the next three from here too.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null || echo v0.1.0)
LDFLAGS = -s -w -X github.com/kubectl-secrets/kubectl-secrets/pkg/cmd.version=$(VERSION)
# gRPC's debug pages use text/template, whose reflection keeps the linker from dropping
# unused methods: 16 MiB of them.
TAGS := grpcnotrace

BUILD := go build -tags $(TAGS) -ldflags='$(LDFLAGS)'

# The names of the tests in files with a build tag, as a pattern for go test -run, and their
# packages. The tag alone would run the packages' other tests too.
tagged = $(shell grep -rlE --include='*_test.go' '^//go:build (.* )?$(1)( |$$)' cmd hack internal pkg test)
only = -tags $(TAGS),$(1) \
	-run '^($(shell sed -nE 's/^func (Test[A-Za-z0-9_]*).*testing\.T.*/\1/p' $(call tagged,$(1)) | paste -sd '|' -))$$' \
	$(addprefix ./,$(sort $(dir $(call tagged,$(1)))))

# Tests spend much of their time waiting for servers, so more run at once than there are cores.
TEST := go test -count=1 -p 3 -parallel 4

.PHONY: build install demo test test-race test-system test-k3s test-controllers soak \
	fmt lint bench dist sbom test-dist test-archive

build:
	$(BUILD) -o $(BINARY) ./cmd/kubectl-secrets

# kubectl runs the link to complete the plugin's words.
install:
	$(BUILD) -o "$(BINDIR)/kubectl-secrets" ./cmd/kubectl-secrets
	ln -sf kubectl-secrets "$(BINDIR)/kubectl_complete-secrets"

demo: build
	go run ./hack/demo -binary $(BINARY)

# Needs only Go and make.
test:
	$(TEST) -tags $(TAGS) -timeout 30m ./...

# Needs a C compiler. It runs the unit tests of the packages that start goroutines or share state, and
# some end-to-end tests against a plugin that detects races. Most of a first run is compiling, which
# is quicker without inlining and debug information.
RACE := -race -tags $(TAGS) -gcflags='all=-l -dwarf=false' -ldflags='-s -w'
RACE_UNIT = $(sort $(dir $(shell grep -rlE --include='*.go' --exclude='*_test.go' \
	'^\s*go |\.Go\b|\b(sync|atomic)\.[A-Z]' internal pkg)))
RACE_E2E := contexts prune synccert
RACE_ROTATIONS := RidesOutAFlakyServer|SecretsChangeDuringThePass|RotateKeysMovesBetweenProviders
test-race: export TEST_BINARY = $(CURDIR)/bin/race/kubectl-secrets
test-race:
	CGO_ENABLED=1 go build $(RACE) -o '$(TEST_BINARY)' ./cmd/kubectl-secrets
	CGO_ENABLED=1 $(TEST) $(RACE) -vet=off -timeout 30m $(addprefix ./,$(RACE_UNIT))
	$(TEST) -tags $(TAGS) -timeout 30m $(addprefix ./test/e2e/,$(RACE_E2E))
	$(TEST) -tags $(TAGS) -timeout 30m -run '$(RACE_ROTATIONS)' ./test/e2e/rotation

# Needs Linux, root, and the programs that .ci/run installs. The kubeadm clusters get the machine
# to themselves, because a kubelet restarts a control plane that is too busy to answer its probes.
KUBEADM_TESTS := ./test/e2e/kubeadm/
test-system:
	$(TEST) -timeout 45m $(filter-out $(KUBEADM_TESTS),$(call only,system))
	$(TEST) -timeout 45m -tags $(TAGS),system $(KUBEADM_TESTS)

test-k3s:
	$(if $(K3S),,$(error name a k3s binary: make test-k3s K3S=PATH))
	K3S='$(abspath $(K3S))' go test -count=1 -tags $(TAGS),k3s -timeout 60m ./test/e2e/k3s

# Needs Linux and root. It tests the projects whose folders are named; docs/contributing.md says what they hold.
test-controllers:
	$(if $(CLUSTER_API)$(CERT_MANAGER),,$(error name a release: make test-controllers CLUSTER_API=FOLDER CERT_MANAGER=FOLDER))
	CLUSTER_API='$(abspath $(CLUSTER_API))' CERT_MANAGER='$(abspath $(CERT_MANAGER))' \
		go test -count=1 -v -tags $(TAGS),controllers -timeout 60m ./test/e2e/controllers \
		$(if $(CLUSTER_API),,-run TestCertManager) $(if $(CERT_MANAGER),,-skip TestCertManager)

soak:
	go test -count=1 -v -tags $(TAGS),soak -timeout 0 ./test/e2e/soak

LINT_TAGS := $(TAGS),dist,system,k3s,soak,controllers

# Its cache holds absolute paths, and gives false findings once another checkout that filled it is gone.
GOLANGCI_LINT := GOLANGCI_LINT_CACHE='$(CURDIR)/bin/lint-cache' hack/tool.sh golangci-lint=2.12.2

fmt:
	$(GOLANGCI_LINT) fmt ./...

lint:
	$(GOLANGCI_LINT) run --build-tags $(LINT_TAGS) ./...
	go vet -tags $(LINT_TAGS) ./...
	hack/tool.sh actionlint=1.7.12

bench: build
	set -e; for bench in hack/bench/*; do echo; echo "## $$bench"; go run ./$$bench -binary $(BINARY); done

# A snapshot needs no tag or remote, and publishes nothing.
RELEASE = VERSION='$(VERSION)' PLUGIN_LDFLAGS='$(LDFLAGS)' PLUGIN_TAGS='$(TAGS)' \
	hack/tool.sh goreleaser=2.11.2 release --snapshot --clean --timeout 2h

dist:
	$(RELEASE)
	mkdir -p plugins
	cp dist/krew/secrets.yaml plugins/secrets.yaml
	cp dist/krew/secrets.yaml plugins.yaml

# After dist: an SBOM for each archive, and checksums that cover both.
sbom:
	set -e; for archive in $$(find dist -maxdepth 1 -name '*.tar.gz' -o -name '*.zip'); do \
		SYFT_CHECK_FOR_APP_UPDATE=false hack/tool.sh syft=1.44.0 scan --quiet "file:$$archive" \
			--source-name kubectl-secrets --source-version '$(VERSION)' --output "spdx-json=$$archive.spdx.json"; \
	done
	cd dist && sha256sum kubectl-secrets_v* >checksums.txt

test-dist: dist
	$(TEST) -timeout 30m $(call only,dist)

# test-dist for this platform alone. It changes no tracked file, and so can show that the
# committed manifests are what the release config writes for their version and repository.
test-archive: override VERSION = $(shell sed -n 's/^  version: //p' plugins.yaml)
test-archive: export GITHUB_REPOSITORY = $(shell sed -n 's|^  homepage: https://github.com/||p' plugins.yaml)
test-archive:
	PLUGIN_GO='$(CURDIR)/hack/go-for-host.sh' $(RELEASE)
	find dist -maxdepth 1 -name 'kubectl-secrets_*' ! -name "*_$$(go env GOHOSTOS)_$$(go env GOHOSTARCH)*" -exec rm -r {} +
	$(TEST) -timeout 30m $(call only,dist) -host-only
