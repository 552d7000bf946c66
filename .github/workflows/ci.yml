name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        if: runner.os == 'Linux'
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
      - name: Allow user namespaces
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo fmt --all --check
      - run: cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
      - run: tests/run.sh
      # Only root can test sudo, the memory and CPU limits, and a jail whose files land as root's.
      - name: Test as root
        if: runner.os == 'Linux'
        run: sudo env "PATH=$PATH" "HOME=$HOME" BRIG_TEST_USERS=root tests/run.sh
