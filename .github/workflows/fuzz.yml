name: Fuzz

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # The same cases on every run, so that a failure is the change's own.
  change:
    if: github.event_name == 'push' || github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends libz3-dev pkg-config
          cargo build --release --locked
      - name: Fuzz the built-in passes
        run: target/release/spillcheck fuzz --seed 1 --cases 100000 --known fuzz/known-findings.txt --out findings
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: findings
          path: findings
          if-no-files-found: ignore

  # New cases every night: the run's number is the seed, and the shards share the cases out.
  nightly:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends libz3-dev pkg-config
          cargo build --release --locked
      - name: Fuzz the built-in passes
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: >-
          target/release/spillcheck fuzz --seed "$GITHUB_RUN_ID" --shard "$SHARD" --time 3000 --size 10..400
          --known fuzz/known-findings.txt --out findings
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: findings-${{ matrix.shard }}
          path: findings
          if-no-files-found: ignore
