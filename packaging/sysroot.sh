#!/usr/bin/env bash
# Makes a C compiler whose programs need nothing but the C library of Debian 11, which is glibc 2.31.
#
# usage: sysroot.sh FOLDER
#   The compiler is FOLDER/cc. MIRROR names a Debian archive in place of the usual one.
set -euo pipefail

folder=$1
[[ ! -x $folder/cc ]] || exit 0

echo "unpacking Debian 11's libraries in $folder" >&2
rm -rf "$folder"
mkdir -p "$(dirname "$folder")"
mmdebstrap --quiet --mode=chrootless --variant=extract --include=libc6-dev,libelf-dev,libgcc-10-dev,zlib1g-dev \
    bullseye "$folder" ${MIRROR:+"$MIRROR"}
# An absolute link would lead to this machine's own library.
find "$folder"/{,usr/}lib* -type l -lname '/*' | while IFS= read -r link; do
    ln -sfnr "$folder$(readlink "$link")" "$link"
done

# With no shared library to choose, the linker takes the static one.
rm "$folder"/usr/lib/*/lib{elf,z}.so
for script in "$folder"/usr/lib/gcc/*/*/libgcc_s.so; do
    rm "$script"
    echo 'GROUP(-lgcc_eh -lgcc)' >"$script"
done
# The names of system calls come from the kernel's headers, and this machine's know more of them.
multiarch=$(cc -print-multiarch)
cp /usr/include/asm-generic/unistd.h "$folder/usr/include/asm-generic"
cp "/usr/include/$multiarch"/asm/unistd*.h "$folder/usr/include/$multiarch/asm"

# shellcheck disable=SC2016
printf '%s\n' '#!/bin/sh' 'exec clang --sysroot="$(dirname "$0")" "$@"' >"$folder/cc"
chmod +x "$folder/cc"
