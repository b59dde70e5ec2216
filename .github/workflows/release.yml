name: Release

# A tag such as v0.1.0 makes a draft release. A run by hand only builds the files.
on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    name: Build for Linux on ${{ matrix.machine }}
    strategy:
      matrix:
        include:
          - { machine: x86_64, runner: ubuntu-24.04 }
          - { machine: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    # The program needs a glibc no newer than the one that it is built with.
    container: debian:12
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the program's version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: scripts/release linux release
      - name: Install it, and boot guests
        run: |
          cp -al release trial
          scripts/release finish trial "file://$PWD/trial"
          CLAWK_CACHE=/var/tmp/empty sh trial/install.sh doctor --deep
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.machine }}
          path: release
          compression-level: 0
          if-no-files-found: error

  macos:
    name: Build for Apple silicon
    needs: linux
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: linux-aarch64
          path: release
      - name: Install the bash and the find that the licence notices need
        run: |
          brew install bash findutils
          echo "$(brew --prefix findutils)/libexec/gnubin" >>"$GITHUB_PATH"
      - run: scripts/release macos release
      - uses: actions/upload-artifact@v4
        with:
          name: macos-aarch64
          path: release/clawk-*-macos-aarch64.tar.gz
          compression-level: 0
          if-no-files-found: error

  publish:
    name: Add the checksums, and draft the release
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: release
          merge-multiple: true
      - run: scripts/release finish release "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - if: github.ref_type == 'tag'
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "clawk ${GITHUB_REF_NAME#v}" --notes '' release/*
        env:
          GH_TOKEN: ${{ github.token }}
