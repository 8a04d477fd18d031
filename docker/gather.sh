#!/bin/sh
# Usage: gather.sh PREFIX IMAGE
# Fills the folder IMAGE with the program installed under PREFIX, its model and its libraries.
set -eu
prefix=$1 image=$2
install -D -m 755 -t "$image/usr/local/bin" "$prefix/bin/inferd"
cp -r "$prefix/share/inferd/models" "$image/models"

# These are loaded only when they are needed, so ldd does not list them.
find_library() { ldconfig -p | awk -v name="$1" '$1 == name { print $NF; exit }'; }
openblas=$(find_library libopenblas.so.0) curl=$(find_library libcurl.so.4)
needed=$(ldd "$prefix/bin/inferd" "$openblas" "$curl" | grep '(0x' | grep -o '/[^ ]*' | sort -u)

# Each library keeps its licence, and its package's record where vulnerability scanners look.
mkdir -p "$image/var/lib/dpkg/status.d"
for library in $openblas $curl $needed; do
    install -D -m 755 "$library" "$image$library"
    package=$(dpkg-query --search "*$(realpath "$library" | sed 's|^/usr||')" | sed 's/:.*//; q')
    dpkg-query --status "$package" >"$image/var/lib/dpkg/status.d/$package"
    install -D -m 644 -t "$image/usr/share/doc/$package" "/usr/share/doc/$package/copyright"
done
install -D -m 644 -t "$image/etc" /etc/os-release

# For downloads from the hub, by whichever user the container runs as.
install -D -m 644 -t "$image/etc/ssl/certs" /etc/ssl/certs/ca-certificates.crt
install -D -m 644 -t "$image/usr/share/doc/ca-certificates" /usr/share/doc/ca-certificates/copyright
install -d -m 1777 "$image/cache"
