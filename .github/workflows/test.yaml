name: Test

on:
  push:
    branches: [main]
  pull_request:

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
          # The go install test serves this history as a module.
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: bash .ci/run
