#!/usr/bin/env bash
# Runs a command as root under another Debian kernel in QEMU, and exits with its code. The guest sees this machine's
# files through a layer in its own memory, so it changes none of them. It has no network.
#
# usage: boot.sh FOLDER PACKAGE COMMAND...
#   FOLDER keeps what is downloaded, and the guest's $RUNNER_TEST_CACHE from one boot to the next. PACKAGE is a
#   kernel's, or one that depends on a kernel's.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
package=$2
folder=$1/$package
cache=$1/cache
shift 2

# Nothing is installed: a kernel's package would make it the one that this machine boots.
unpack() {
    local kernel
    kernel=$(apt-cache depends "$package" | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ { print $2; exit }')
    rm -rf "$folder" && mkdir -p "$folder/root"
    (cd "$folder" && apt-get download -qq "${kernel:-$package}" busybox-static)
    for deb in "$folder"/*.deb; do dpkg-deb --extract "$deb" "$folder/root" && rm "$deb"; done
    [[ -d $folder/root/lib ]] || ln -s usr/lib "$folder/root/lib"
    PATH=$PATH:/sbin depmod --basedir "$folder/root" "$(ls "$folder/root/lib/modules")"
    touch "$folder/unpacked"
}

[[ -e $folder/unpacked ]] || unpack
version=$(ls "$folder/root/lib/modules")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
    accelerator=kvm
else
    # With a thread for each processor, QEMU runs stale copies of the instructions that uprobes step over, and programs
    # crash. On one thread, each processor's clock goes on while the other runs, so the tests take turns.
    accelerator=tcg,thread=single
    export RUST_TEST_THREADS=1 RUNNER_TEST_SLOWDOWN=16
fi

mkdir -p "$cache" "$scratch"/initrd/{bin,modules}
find "$folder/root" -type f -name busybox -path '*/bin/*' -exec cp {} "$scratch/initrd/bin" \;
find "$cache" -type f -mtime +7 -delete
install "$here/init.sh" "$scratch/initrd/init"
PATH=$PATH:/sbin modprobe --dirname "$folder/root" --set-version "$version" --show-depends --all \
    virtio_pci 9pnet_virtio 9p overlay | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
    cp "$module" "$scratch/initrd/modules" && basename "$module"
done >"$scratch/initrd/order"
{
    for name in HOME PATH CI CARGO_HOME RUSTUP_HOME RUST_TEST_THREADS RUNNER_TEST_SLOWDOWN; do
        if [[ -v $name ]]; then printf 'export %s=%q\n' "$name" "${!name}"; fi
    done
    printf 'cd %q && exec' "$PWD"
    printf ' %q' "$@"
} >"$scratch/initrd/command"
(cd "$scratch/initrd" && find . | cpio --quiet --create --format=newc) >"$scratch/initrd.cpio"

echo "booting Linux $version with $accelerator" >&2
# The guards against speculation, like a fifth level of page tables, would only slow an emulated processor. The tests
# of users' counters need the usual level of paranoia, and Debian's is higher.
options=(console=ttyS0 loglevel=3 panic=-1 mitigations=off sysctl.kernel.perf_event_paranoid=2)
qemu-system-x86_64 -accel "$accelerator" -cpu max,la57=off -smp 2 -m 6G -nodefaults -display none -no-reboot \
    -kernel "$folder/root/boot/vmlinuz-$version" -initrd "$scratch/initrd.cpio" \
    -append "${options[*]}" -serial stdio -serial "file:$scratch/code" \
    -virtfs "local,path=${cache//,/,,},mount_tag=cache,security_model=none" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null

code=$(tr -cd 0-9 <"$scratch/code")
[[ -n $code ]] || echo "the guest stopped before its command had ended" >&2
exit "${code:-1}"
