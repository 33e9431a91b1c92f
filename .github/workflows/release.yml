# Publishes the tarball and the .deb of each architecture when a tag such as v0.2.0 is pushed.
name: release
on:
  push:
    tags: ["v*"]
permissions: {contents: read}
jobs:
  build:
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Build both packages, and run each in a clean system
        run: ./dev test-install packages
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.machine }}", path: target/dist, if-no-files-found: error}
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write}
    steps:
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Publish
        env: {GH_TOKEN: "${{ github.token }}"}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes dist/*
