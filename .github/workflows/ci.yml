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
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    container:
      image: debian:12
      # The tests start containers, Slurm and mount namespaces of their own.
      options: --privileged --init
    steps:
      - name: Install git, Python and a compiler
        run: |
          apt-get update
          apt-get install -y bzip2 ca-certificates curl g++ git make python3-dev python3-venv
          git config --system safe.directory '*'
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
