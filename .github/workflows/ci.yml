name: CI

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
  linux:
    name: Test on Linux, with real KVM
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build the last release.
          fetch-depth: 0
      - name: Allow KVM and user namespaces
        run: |
          sudo chown "$USER" /dev/kvm
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Keep the kernels, the images and the tools
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/clawk
            ~/.cache/clawk-tools
          key: linux-${{ hashFiles('guest/kernel/**', 'image/src/**', 'scripts/setup') }}
          restore-keys: linux-
      # The runner has cgroup v2.
      - run: .ci/run --no-cluster
      # Without this, a runner whose KVM does not work would pass on the emulated machine's.
      - name: Check that KVM was the runner's own
        run: ~/.cache/clawk-ci/debug/clawk doctor --provider kvm

  macos:
    name: Build on macOS
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: scripts/install version
      - name: Check that clawk has signed itself
        run: codesign --display --entitlements - ~/.cargo/bin/clawk | grep com.apple.security.hypervisor
      - run: cargo clippy --locked --workspace --all-targets -- -D warnings
      # The runner is itself a VM, and cannot start another.
      - run: scripts/test unit
