# Usage: pack.sh WORK KERNEL BENCHMARKS
# Run in the source tree. Leaves initramfs, root.img, swap.img and share/ in WORK.
work=$1
umask 022
payload=$work/root/opt/isolate
mkdir -p "$payload/e2e" "$work/share/results" "$work/initrd/bin" "$work/root/etc"

export CGO_ENABLED=0
go build -o "$payload/isolate" ./cmd/isolate
go test -c -o "$payload/e2e.test" ./e2e
go test -c -tags cgroup2 -o "$payload/cgroups.test" ./cgroups
if [ "$3" = true ]; then go build -o "$payload/benchmarks" ./benchmarks; fi
cp -r e2e/testdata "$payload/e2e"
cp e2e/vm/guest/*.sh e2e/vm/provision.sh "$payload"
# What the programs in the host's /usr need from its /etc.
mkdir "$payload/etc"
cp -RP /etc/alternatives /etc/ld.so.cache "$payload/etc"

cp "$(command -v busybox)" "$work/initrd/bin"
cp -r "$2/modules" "$work/initrd"
install -m 755 e2e/vm/guest/init "$work/initrd"
cd "$work/initrd"
find . | busybox cpio -o -H newc >../initramfs

cd ..
mke2fs -q -t ext4 -O ^has_journal -E root_owner=0:0 -d root root.img 6G
truncate -s 1G swap.img
