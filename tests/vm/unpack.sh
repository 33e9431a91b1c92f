#!/usr/bin/env bash
# Unpacks Debian's packages into a folder, once. Nothing is installed, and apt's own state stays as it is.
#
# usage: unpack.sh FOLDER ARCH WHAT PACKAGE...
#   WHAT is `alone` for just the packages, where the first may stand for a kernel's; `system` for them with all that
#   they depend on; or `missing` for as much of that as this machine lacks.
set -euo pipefail

folder=$1 arch=$2 what=$3
shift 3
[[ $(cat "$folder/unpacked" 2>/dev/null) != "$*" ]] || exit 0

echo "unpacking in $folder: $*" >&2
state=$(dirname "$folder")/apt-$arch
rm -rf "$folder" "$state/archives"
mkdir -p "$folder" "$state"/{lists,archives}/partial
apt=(-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o "Dir::State=$state" -o "Dir::Cache=$state")
apt+=(-o "Dir::State::status=$([[ $what == missing ]] && echo /var/lib/dpkg/status || echo /dev/null)")
apt-get "${apt[@]}" update -qq || echo "some package lists could not be updated" >&2
if [[ $what == alone ]]; then
    kernel=$(apt-cache "${apt[@]}" depends "$1" | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ && !n++ { print $2 }')
    (cd "$state/archives" && apt-get "${apt[@]}" download -qq "${kernel:-$1}" "${@:2}")
else
    apt-get "${apt[@]}" -o Debug::NoLocking=true install -qq --download-only --no-install-recommends "$@"
fi >&2
for deb in "$state"/archives/*.deb; do
    [[ ! -e $deb ]] || { dpkg-deb --extract "$deb" "$folder" && rm "$deb"; }
done
[[ -d $folder/lib ]] || ln -s usr/lib "$folder/lib"
echo "$*" >"$folder/unpacked"
