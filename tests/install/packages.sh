#!/usr/bin/env bash
# Installs the tarball and the .deb in a bare Debian 11, which has glibc 2.31 and no libelf, and runs each there.
#
# usage: packages.sh DIST
#   It needs root. MIRROR names a Debian archive in place of the usual one.
set -euo pipefail

dist=$1
(cd "$dist" && sha256sum --check --quiet ./*.sha256)
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
mmdebstrap --quiet --variant=essential bullseye "$root" ${MIRROR:+"$MIRROR"}
mkdir "$root/trial"
cp "$dist"/*.tar.gz "$dist"/*.deb "$root/trial"

cat >"$root/trial/check.sh" <<'END'
set -eux
cd /trial
getconf GNU_LIBC_VERSION | grep -x 'glibc 2.31'
if ldconfig -p | grep libelf; then exit 1; fi

check() {
    prefix=$1 runner=$1/bin/runner
    if ldd "$runner" | grep -vE 'linux-vdso|ld-linux|lib(c|m|dl|pthread|rt|util)\.so'; then exit 1; fi
    zcat "$prefix/share/man/man1/runner.1.gz" | grep -q '^.TH RUNNER 1'
    bash -c "source $prefix/share/bash-completion/completions/runner && complete -p runner"
    "$runner" example uprobe >uprobe.yaml
    "$runner" run uprobe.yaml --set calls=20 --set fast_calls=2000 >report
    grep trace_printk_ret report
    # The library behind `heap` is built into the runner, and must load in this system's programs too.
    echo '{version: 1, workloads: {w: {command: ls /}}, run: {rounds: 1}, diagnostics: {h: {type: heap, required: true}}}' >heap.yaml
    "$runner" run heap.yaml --plugin csv | grep -E '^w,default,h.allocs,count,1,[1-9]'
}

mkdir tarball
tar --extract --file ./*.tar.gz --directory tarball --strip-components 1
check /trial/tarball
echo "ok: installed from the tarball"
dpkg --install ./*.deb
check /usr
dpkg --purge perf-runner
test ! -e /usr/bin/runner
echo "ok: installed from the .deb"
END

# The mounts end with their namespace, before the folder is removed.
# shellcheck disable=SC2016
unshare --mount sh -ec '
    mount --bind "$0" "$0"
    for folder in dev proc sys; do mount --rbind "/$folder" "$0/$folder"; done
    exec chroot "$0" env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin sh /trial/check.sh' "$root"
