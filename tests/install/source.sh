#!/usr/bin/env bash
# Installs the last commit from source in each way that the manual gives, and runs the uprobe scenario with each binary, away from
# any checkout. Set CARGO_TARGET_DIR, or each way compiles wasmtime again.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "$(dirname "${BASH_SOURCE[0]}")/../.." "$scratch/source"
cd "$scratch"

(cd source && cargo package --quiet --locked --no-verify --target-dir "$scratch/packaged")
mkdir unpacked
tar --extract --file packaged/package/*.crate --directory unpacked --strip-components 1

# In a shared target folder cargo takes one copy's build for another's, and for the checkout's afterwards.
forget() { cargo clean --quiet --release --package perf-runner --manifest-path source/Cargo.toml; }
forget
cargo install --locked --root from/path --path source
forget
cargo install --locked --root from/git --git "file://$scratch/source"
forget
cargo install --locked --root from/archive --path unpacked
forget
rm -rf source unpacked

elevate=(sudo)
((EUID)) || elevate=()
for way in path git archive; do
    # With no PATH, there is no toolchain to be found.
    runner=(env PATH= XDG_CACHE_HOME="$scratch/cache-$way" "$scratch/from/$way/bin/runner")
    "${runner[@]}" example uprobe >"$way.yaml"
    "${elevate[@]}" "${runner[@]}" run "$way.yaml" --set calls=20 --set fast_calls=2000 | tee report
    grep -q trace_printk_ret report
    "${runner[@]}" plugin new "$way-plugin" --lang rust
    echo "ok: installed from the $way"
done
