name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      # The rigs make network namespaces, install seccomp listeners and lock memory.
      options: --privileged --init --ulimit memlock=-1
    steps:
      - uses: actions/checkout@v4
        with:
          # The `release` row builds a release from the history.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # Without micromamba the rows for rdma-core 65 and aarch64 are reported as not run.
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run
