# Usage: pack.sh WORK KERNEL ARCH PROGRAMS
# Run in the source tree. Leaves initramfs, three disks and share/ in WORK.
work=$1
umask 022
payload=$work/payload
mkdir -p "$payload/e2e" "$payload/etc" "$work/share/results"

export CGO_ENABLED=0 GOARCH="$3"
go build -o "$payload/isolate" ./cmd/isolate
go test -c -o "$payload/e2e.test" ./e2e
case $4 in
cgroups) go test -c -tags cgroup2 -o "$payload/cgroups.test" ./cgroups ;;
benchmarks) go build -o "$payload/benchmarks" ./benchmarks ;;
assembly)
	go test -c -o "$payload" ./nsinit ./nsinit/internal/vfork ./seccomp
	cp -r seccomp "$payload"
	;;
go)
	# A clone for the README's first command, and a cache that spares the guest compiling Go's library.
	mkdir -p "$payload/clone/examples"
	cp go.mod go.sum "$payload/clone"
	cp -r examples/hello "$payload/clone/examples"
	GOCACHE=$2/../go-cache GOFLAGS= go -C "$payload/clone" build -o /dev/null ./examples/hello
	cp -r "$2/../go-cache" "$payload"
	;;
esac
cp -r e2e/testdata "$payload/e2e"
cp -r README.md packaging e2e/vm/guest/*.sh e2e/vm/provision.sh "$payload"
# What the programs in the host's /usr need from its /etc.
cp -RP /etc/alternatives /etc/ld.so.cache "$payload/etc"

cp -r "$2/initrd" "$work"
install -m 755 e2e/vm/guest/init "$work/initrd"
cd "$work/initrd"
find . | cpio --quiet -o -H newc >../initramfs

cd ..
mke2fs -q -t ext4 -O ^has_journal -E root_owner=0:0 -d payload payload.img 2G
mke2fs -q -t ext4 -O ^has_journal -E root_owner=0:0 root.img 6G
truncate -s 1G swap.img
