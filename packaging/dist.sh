#!/usr/bin/env bash
# Builds the tarball and the .deb of a release for this machine's architecture, and prints their paths.
#
# usage: dist.sh TARGET
#   They go in TARGET/dist. The build is in TARGET too, apart from the daily one.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=$1 triple=$(rustc --print host-tuple)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$root/Cargo.toml")
cd "$root"
umask 022

packaging/sysroot.sh "$target/sysroot"
# Panic messages hold source paths, which would otherwise name this machine's folders.
remap=("--remap-path-prefix=$root=." "--remap-path-prefix=$target=target")
for folder in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do remap+=("--remap-path-prefix=$folder=crates"); done
name=${triple//-/_}
env "CC_$name=$target/sysroot/cc" "CARGO_TARGET_${name^^}_LINKER=$target/sysroot/cc" \
    CARGO_ENCODED_RUSTFLAGS="$(IFS=$'\x1f' && echo "${remap[*]}")" \
    cargo build --profile release --locked --target "$triple" --target-dir "$target"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
prefix=$scratch/deb/usr
mkdir -p "$prefix"/{bin,share/{man/man1,doc/perf-runner,bash-completion/completions}} "$scratch/deb/DEBIAN"
mkdir -p "$prefix"/share/{fish/vendor_completions.d,zsh/vendor-completions}
strip -o "$prefix/bin/runner" "$target/$triple/release/runner"
"$prefix/bin/runner" man | gzip -9n >"$prefix/share/man/man1/runner.1.gz"
"$prefix/bin/runner" completions bash >"$prefix/share/bash-completion/completions/runner"
"$prefix/bin/runner" completions fish >"$prefix/share/fish/vendor_completions.d/runner.fish"
"$prefix/bin/runner" completions zsh >"$prefix/share/zsh/vendor-completions/_runner"
cp -R README.md docs schemas "$prefix/share/doc/perf-runner"
for library in libelf-dev zlib1g-dev; do
    cp "$target/sysroot/usr/share/doc/$library/copyright" "$prefix/share/doc/perf-runner/copyright.${library%-dev}"
done

architecture=$(dpkg --print-architecture)
cat >"$scratch/deb/DEBIAN/control" <<END
Package: perf-runner
Version: $version
Architecture: $architecture
Maintainer: perf-runner
Installed-Size: $(du -sk --apparent-size "$prefix" | cut -f1)
Depends: libc6 (>= 2.31)
Suggests: debuginfod, git, valgrind
Section: devel
Priority: optional
Description: $(sed -n 's/^description = "\(.*\)"/\1/p' Cargo.toml)
END

# One commit gives the same archives, whoever builds it and when.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct || date +%s)}
rm -rf "$target/dist"
mkdir "$target/dist"
cd "$target/dist"
stem=runner-$version-$(uname -m)-linux
tar --create --gzip --file "$stem.tar.gz" --sort=name --owner=0 --group=0 --numeric-owner \
    --mtime="@$SOURCE_DATE_EPOCH" --directory "$scratch/deb" --transform "s/^usr/$stem/" usr
dpkg-deb --root-owner-group -Zxz --build "$scratch/deb" "perf-runner_${version}_$architecture.deb" >/dev/null
sha256sum -- * >"$scratch/sums"
mv "$scratch/sums" "$stem.sha256"
printf '%s\n' "$PWD"/*
