# A GitHub Actions workflow that spreads a gate's rounds over four jobs.
# `gate` runs even after a shard has failed, so that it fails too and names the shard.
name: performance
on: pull_request
permissions: {contents: read}
env: {URL: "${{ vars.PERF_RUNNER_URL }}", SHA256: "${{ vars.PERF_RUNNER_SHA256 }}"}
jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy: {fail-fast: false, matrix: {index: [1, 2, 3, 4]}}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 2}
      - name: Install runner
        run: |
          curl -fsSL "$URL" -o runner.tar.gz
          echo "$SHA256  runner.tar.gz" | sha256sum --check
          sudo tar -xf runner.tar.gz -C /usr/local --strip-components 1
      - name: Measure
        env: {INDEX: "${{ matrix.index }}"}
        run: runner run perf/gate.yaml --against HEAD^ --shard "$INDEX/4" --split rounds --out "parts/$INDEX"
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: "shard-${{ matrix.index }}", path: parts}
  gate:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with: {pattern: shard-*, path: parts, merge-multiple: true}
      - name: Install runner
        run: |
          curl -fsSL "$URL" -o runner.tar.gz
          echo "$SHA256  runner.tar.gz" | sha256sum --check
          sudo tar -xf runner.tar.gz -C /usr/local --strip-components 1
      - name: Merge
        run: runner merge parts/* --out results
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: performance, path: results}
