name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          # Tests build the last release from this history, and serve it as a module.
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: bash .ci/run

  # The three newest releases. The job above tests the newest that conda-forge has.
  kubernetes:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        release: ["1.35", "1.36", "1.37"]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Download kube-apiserver and kubectl
        env:
          RELEASE: ${{ matrix.release }}
        run: |
          assets=$(go run sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3 use "$RELEASE.x" --print path)
          "$assets/kube-apiserver" --version | grep -F "v$RELEASE."
          echo "KUBEBUILDER_ASSETS=$assets" >>"$GITHUB_ENV"
      - run: make test

  k3s:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    strategy:
      fail-fast: false
      matrix:
        release: [v1.31.2+k3s1, v1.34.9+k3s1]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Download k3s
        working-directory: ${{ runner.temp }}
        env:
          GH_TOKEN: ${{ github.token }}
          RELEASE: ${{ matrix.release }}
        run: |
          gh release download "$RELEASE" --repo k3s-io/k3s --pattern k3s --pattern sha256sum-amd64.txt
          sha256sum --check --ignore-missing sha256sum-amd64.txt
          chmod +x k3s
      - run: sudo env "PATH=$PATH" make test-k3s K3S="$RUNNER_TEMP/k3s"

  controllers:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Download Cluster API
        working-directory: ${{ runner.temp }}
        env:
          GH_TOKEN: ${{ github.token }}
          RELEASE: v1.14.0
        run: |
          mkdir cluster-api && cd cluster-api
          for name in core bootstrap control-plane infrastructure; do
            asset=$name-components.yaml
            [ "$name" != infrastructure ] || asset=$name-components-development.yaml
            gh release download "$RELEASE" --repo kubernetes-sigs/cluster-api --pattern "$asset" --output "$name.yaml"
            image=$(sed -n 's/^ *image: \([^ ]*\/[^ ]*\)$/\1/p' "$name.yaml")
            docker cp "$(docker create "$image"):/manager" "$name"
          done
      - name: Download cert-manager
        working-directory: ${{ runner.temp }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir cert-manager && cd cert-manager
          gh release download v1.21.1 --repo cert-manager/cert-manager --pattern cert-manager.yaml --pattern cert-manager.crds.yaml
          image=$(sed -n 's/^ *image: "\(.*cert-manager-controller:.*\)"$/\1/p' cert-manager.yaml)
          docker cp "$(docker create "$image"):/app/cmd/controller/controller" controller
          gh release download v2.5.0 --repo cert-manager/cmctl --pattern cmctl_linux_amd64 --output cmctl
          chmod +x cmctl
      - run: >-
          sudo env "PATH=$PATH" make test-controllers
          CLUSTER_API="$RUNNER_TEMP/cluster-api" CERT_MANAGER="$RUNNER_TEMP/cert-manager"
