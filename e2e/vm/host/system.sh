# Usage: system.sh MIRROR RELEASE ARCH PACKAGES
# Leaves system.img, a Debian root file system, in the current folder.
variant=essential
# The host cannot run another processor's installation scripts.
[ "$3" = amd64 ] || variant=extract
# For root, mmdebstrap mounts in whatever namespace it is started in.
private=
[ "$(id -u)" != 0 ] || private='unshare --mount --propagation private'
$private mmdebstrap --variant=$variant --architectures="$3" --include="$4" \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' "$2" system.tar "$1"
mkdir tree
fakeroot sh -ec 'tar -C tree --numeric-owner --exclude "./dev/*" -xf system.tar
	mke2fs -q -t ext4 -O ^has_journal -d tree system.img 8G'
rm -rf tree system.tar
