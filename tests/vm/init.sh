#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: mounts the host's files, runs /command among them, and leaves its code in the share `result`.
set -e
/bin/busybox --install -s /bin
export PATH=/bin

mkdir -p /host /changes /files /root-to-be
while read -r module; do insmod "/modules/$module"; done </order
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
mount -t tmpfs none /changes
mkdir /changes/files /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/files,workdir=/changes/work none /files
mount -o bind "/files$(cat /system)" /root-to-be
while read -r folder; do
    mkdir -p "/root-to-be$folder"
    mount -o bind "/files$folder" "/root-to-be$folder"
done </shared
cd /root-to-be
mount -t proc none proc
mount -t sysfs none sys
mount -t devtmpfs none dev
mkdir -p dev/pts dev/shm
mount -t devpts none dev/pts
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
mount -t tmpfs none dev/shm
mount -t tmpfs -o mode=1777 none var/tmp
ip link set lo up
# The runner trusts only a cache that belongs to its own user, so the guest works on a copy.
mkdir var/tmp/kept var/tmp/result
mount -t 9p -o trans=virtio result var/tmp/result
mount -t 9p -o trans=virtio,msize=512000 cache var/tmp/kept
cp -R var/tmp/kept var/tmp/cache
cp /command /bin/busybox var/tmp
# Not chroot, under which the kernel refuses new namespaces.
# shellcheck disable=SC2016
exec switch_root . /var/tmp/busybox sh -c '
    TMPDIR=/var/tmp RUNNER_TEST_CACHE=/var/tmp/cache /bin/bash /var/tmp/command </dev/null
    echo $? >/var/tmp/result/code
    /bin/cp -Rn /var/tmp/cache/. /var/tmp/kept
    /var/tmp/busybox reboot -f'
