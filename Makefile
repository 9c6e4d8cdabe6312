export CGO_ENABLED := 0

BINARY := bin/kubectl-secrets

# gRPC's debug pages use text/template, whose reflection keeps the linker from dropping
# unused methods: 16 MiB of them.
TAGS := grpcnotrace

.PHONY: build demo test lint bench

build:
	go build -tags $(TAGS) -ldflags='-s -w' -o $(BINARY) ./cmd/kubectl-secrets

demo: build
	go run ./hack/demo -binary $(BINARY)

# One package at a time: most start control planes of their own.
test:
	go test -count=1 -p 1 -timeout 60m ./...

lint:
	golangci-lint run ./...
	go vet ./...

bench: build
	set -e; for bench in hack/bench/*; do echo; echo "## $$bench"; go run ./$$bench -binary $(BINARY); done
