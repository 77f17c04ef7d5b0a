name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  readme:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - run: rustup update stable
      - run: cargo run --release -- testdata/trace.bin -o out.json
      - run: bash .ci/package
      - uses: actions/upload-artifact@v4
        with:
          name: cpuperf-import-linux-static
          path: target/dist/

  # The ignored tests record real programs, so they need root and the kernel's perf events.
  tests:
    runs-on: ubuntu-latest
    container:
      image: rust:1-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v6
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup component add clippy rustfmt
      - run: echo 2 > /proc/sys/kernel/perf_event_paranoid
      - run: bash .ci/run

  other-systems:
    strategy:
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - run: rustup update stable
      - run: cargo run --release -- testdata/trace.bin -o out.json
