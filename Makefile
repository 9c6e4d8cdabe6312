export CGO_ENABLED := 0

BINARY := bin/kubectl-secrets
BINDIR ?= $(or $(shell go env GOBIN),$(shell go env GOPATH)/bin)

# The release builds take the next three from here too.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null || echo v0.1.0)
LDFLAGS := -s -w -X github.com/kubectl-secrets/kubectl-secrets/pkg/cmd.version=$(VERSION)
# gRPC's debug pages use text/template, whose reflection keeps the linker from dropping
# unused methods: 16 MiB of them.
TAGS := grpcnotrace

BUILD := go build -tags $(TAGS) -ldflags='$(LDFLAGS)'

.PHONY: build install demo test lint bench dist test-dist

build:
	$(BUILD) -o $(BINARY) ./cmd/kubectl-secrets

# kubectl runs the link to complete the plugin's words.
install:
	$(BUILD) -o "$(BINDIR)/kubectl-secrets" ./cmd/kubectl-secrets
	ln -sf kubectl-secrets "$(BINDIR)/kubectl_complete-secrets"

demo: build
	go run ./hack/demo -binary $(BINARY)

# One package at a time: most start control planes of their own.
test:
	go test -count=1 -p 1 -timeout 60m ./...

lint:
	hack/tool.sh golangci-lint=2.12.2 run --build-tags dist ./...
	go vet -tags dist ./...
	hack/tool.sh actionlint=1.7.12

bench: build
	set -e; for bench in hack/bench/*; do echo; echo "## $$bench"; go run ./$$bench -binary $(BINARY); done

# A snapshot needs no tag or remote, and publishes nothing.
dist:
	VERSION='$(VERSION)' PLUGIN_LDFLAGS='$(LDFLAGS)' PLUGIN_TAGS='$(TAGS)' \
		hack/tool.sh goreleaser=2.11.2 release --snapshot --clean --timeout 2h
	mkdir -p plugins
	cp dist/krew/secrets.yaml plugins/secrets.yaml
	cp dist/krew/secrets.yaml plugins.yaml

test-dist: dist
	go test -count=1 -tags dist -timeout 30m ./test/e2e/install
