export CGO_ENABLED := 0

BINARY := bin/kubectl-secrets

.PHONY: build test lint

build:
	go build -ldflags='-s -w' -o $(BINARY) ./cmd/kubectl-secrets

# One package at a time: most start control planes of their own.
test:
	go test -count=1 -p 1 -timeout 60m ./...

lint:
	golangci-lint run ./...
	go vet ./...
