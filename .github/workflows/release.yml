name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  checks:
    uses: ./.github/workflows/checks.yml

  build:
    name: ${{ matrix.target }}
    strategy:
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal
      - run: rustup override set 1.95
      - if: runner.os == 'Linux'
        run: |
          rustup component add llvm-tools
          sudo apt-get update && sudo apt-get install -y postgresql
          # The profile is recorded in a network namespace.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          scripts/package --pgo
      - if: runner.os != 'Linux'
        run: scripts/package "$TARGET"
      - name: Check that the tag is the version
        run: test -e "target/dist/ferrodex-${GITHUB_REF_NAME#v}-$TARGET.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            target/dist/*.tar.gz
            target/dist/*.whl
            target/dist/*.deb
            target/dist/ferrodex-*-*-*.tgz
          if-no-files-found: error

  publish:
    needs: [checks, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
          path: target/dist
      - run: scripts/package --index-only --release-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes target/dist/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
