name: Set up
description: Install what .ci/run needs
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v6
      with:
        go-version: "1.26"
        check-latest: true
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - name: Allow the user namespaces that the tests make
      shell: bash
      run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
