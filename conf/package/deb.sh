#!/bin/sh
# Usage: deb.sh WORK VERSION MAINTAINER OUTPUT_FOLDER
# Makes a package of what `make install` put in WORK/debian/inferd, where dpkg's tools expect it.
set -eu
umask 022
here=$(realpath "$(dirname "$0")") version=$2 maintainer=$3 output=$(realpath "$4")
cd "$1"
root=debian/inferd doc=debian/inferd/usr/share/doc/inferd

sed "s|@MAINTAINER@|$maintainer|" "$here/debian/control" >debian/control
cat >debian/changelog <<END
inferd ($version) unstable; urgency=medium

  * Version $version.

 -- $maintainer  $(date -R)
END

install -D -m 644 -t $root/etc/inferd "$here/../inferd.json"
install -D -m 644 -t $root/lib/systemd/system "$here/inferd.service" "$here/inferd-nvidia.service"
install -d $root/var/lib/inferd/models
install -D -m 644 -t $doc "$here/debian/copyright" debian/changelog "$here/../../README.md"
install -D -m 644 -t $doc/docs "$here"/../../docs/*.*
gzip -9n $doc/changelog $root/usr/share/man/man1/inferd.1
find $root/usr -type f \( -name inferd -o -name '*.so' \) -exec strip --strip-unneeded -R .comment {} +

install -D -m 755 -t $root/DEBIAN "$here"/debian/postinst "$here"/debian/prerm "$here"/debian/postrm
echo /etc/inferd/inferd.json >$root/DEBIAN/conffiles
(cd $root && find lib usr -type f -exec md5sum {} + >DEBIAN/md5sums)
# Not the CUDA module: the program runs without it, so its libraries are no dependencies.
dpkg-shlibdeps $root/usr/bin/inferd
dpkg-gencontrol -P$root
dpkg-deb --root-owner-group --build $root "$output"
