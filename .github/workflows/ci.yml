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
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo run --release -- testdata/trace.bin -o out.json
      - run: bash .ci/run
      - run: bash .ci/package
      - uses: actions/upload-artifact@v4
        with:
          name: cpuperf-import-linux-static
          path: target/dist/

  other-systems:
    strategy:
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo run --release -- testdata/trace.bin -o out.json
