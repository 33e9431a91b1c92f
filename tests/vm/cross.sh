#!/usr/bin/env bash
# Runs a command in which cargo builds for arm64, against a Debian system that a guest can then have for its root.
#
# usage: cross.sh FOLDER COMMAND...
#   The system is FOLDER/arm64.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
system=$1/arm64 rust=$1/rust triple=aarch64-unknown-linux-gnu
shift

"$here/unpack.sh" "$system" arm64 system base-files base-passwd bash clang coreutils dash diffutils findutils g++ \
    golang-go grep gzip libc-bin libelf-dev mawk mount procps sed strace systemtap-sdt-dev time util-linux \
    valgrind zlib1g-dev
# What the packages' own scripts would have made.
cp "$system/usr/share/base-passwd/passwd.master" "$system/etc/passwd"
cp "$system/usr/share/base-passwd/group.master" "$system/etc/group"
for link in gcc:cc g++:c++ mawk:awk; do ln -sf "${link%:*}" "$system/usr/bin/${link#*:}"; done

if [[ ! -d $(rustc --print sysroot)/lib/rustlib/$triple ]] && { [[ -d $rust ]] || ! rustup target add "$triple"; }; then
    # Debian's recent Rust, whose library for arm64 suits its compiler for amd64.
    "$here/unpack.sh" "$rust/amd64" amd64 missing rustc-web
    "$here/unpack.sh" "$rust/arm64" arm64 alone libstd-rust-web-dev
    ln -sfn "$rust/arm64/usr/lib/rustlib/$triple" "$rust/amd64/usr/lib/rustlib/$triple"
    export RUSTC=$rust/amd64/usr/bin/rustc LD_LIBRARY_PATH=$rust/amd64/usr/lib/x86_64-linux-gnu:$rust/amd64/usr/lib
fi

export CARGO_BUILD_TARGET=$triple CFLAGS_aarch64_unknown_linux_gnu=--sysroot=$system
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS=-Clink-arg=--sysroot=$system
exec "$@"
