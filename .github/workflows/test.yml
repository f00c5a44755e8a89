name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      # The tests start sandboxes from programs in temporary folders, which no
      # AppArmor profile names.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: rustup target add wasm32-wasip1
      # The vm lane takes its kernel from Debian's packages.
      - run: scripts/test format vet lint cross unit examples e2e-root e2e-user agents sdk stress

  # The action, used as its users use it.
  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: ./
      - name: Build and test in a sandbox, with no network
        id: sandboxed
        shell: isolate ci step --timeout 10m --memory 4g {0}
        env:
          MADE_UP_SECRET: made-up
        run: |
          test -z "${MADE_UP_SECRET:-}"
          go test ./policy/... ./report/...
          echo "host=$(uname -n)" >>"$GITHUB_OUTPUT"
      - name: Check that it was one
        env:
          HOST: ${{ steps.sandboxed.outputs.host }}
        run: test "$HOST" = isolate
