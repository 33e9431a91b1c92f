#!/usr/bin/env bash
# Runs a command as root under another Debian kernel in QEMU, and exits with its code. The guest sees this machine's
# files through a layer in its own memory, so it changes none of them. It has no network.
#
# usage: boot.sh FOLDER ARCH PACKAGE SYSTEM COMMAND...
#   FOLDER keeps what is downloaded, and the guest's $RUNNER_TEST_CACHE from one boot to the next. ARCH is amd64 or arm64.
#   PACKAGE is a kernel's, or one that depends on a kernel's. SYSTEM is the guest's root folder. Where that is not `/`,
#   the guest also has the working folder and FOLDER's parent.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
arch=$2 package=$3 system=$4
folder=$1/$package cache=$1/cache target=$(dirname "$1")
shift 4

"$here/unpack.sh" "$folder" "$arch" alone "$package" busybox-static
version=$(ls "$folder/lib/modules")
[[ -e $folder/lib/modules/$version/modules.dep ]] || PATH=$PATH:/sbin depmod --basedir "$folder" "$version"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

case $arch in
amd64) qemu=(qemu-system-x86_64 -cpu 'max,la57=off') console=ttyS0 ;;
# Return addresses are signed as on recent processors, but by an algorithm that is quick to emulate.
arm64) qemu=(qemu-system-aarch64 -machine virt -cpu 'max,pauth-impdef=on,sve=off,sme=off') console=ttyAMA0 ;;
esac
if [[ $arch == amd64 && -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
    accelerator=kvm
else
    # With a thread for each processor, QEMU runs stale copies of the instructions that uprobes step over, and programs
    # crash. On one thread, each processor's clock goes on while the other runs, so the tests take turns.
    accelerator=tcg,thread=single
    export RUST_TEST_THREADS=1 RUNNER_TEST_SLOWDOWN=16
fi

mkdir -p "$cache" "$scratch"/{result,initrd/{bin,modules}}
find "$folder" -type f -name busybox -path '*/bin/*' -exec cp {} "$scratch/initrd/bin" \;
find "$cache" -type f -mtime +7 -delete
install "$here/init.sh" "$scratch/initrd/init"
PATH=$PATH:/sbin modprobe --dirname "$folder" --set-version "$version" --show-depends --all \
    virtio_pci 9pnet_virtio 9p overlay | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
    cp "$module" "$scratch/initrd/modules" && basename "$module"
done >"$scratch/initrd/order"
echo "$system" >"$scratch/initrd/system"
if [[ $system != / ]]; then printf '%s\n' "$PWD" "$target"; fi >"$scratch/initrd/shared"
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
options=("console=$console" loglevel=3 panic=-1 mitigations=off sysctl.kernel.perf_event_paranoid=2)
"${qemu[@]}" -accel "$accelerator" -smp 2 -m 6G -nodefaults -display none -no-reboot \
    -kernel "$folder/boot/vmlinuz-$version" -initrd "$scratch/initrd.cpio" \
    -append "${options[*]}" -serial stdio \
    -virtfs "local,path=${scratch//,/,,}/result,mount_tag=result,security_model=none" \
    -virtfs "local,path=${cache//,/,,},mount_tag=cache,security_model=none" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null

code=$(cat "$scratch/result/code" 2>/dev/null || true)
[[ -n $code ]] || echo "the guest stopped before its command had ended" >&2
exit "${code:-1}"
