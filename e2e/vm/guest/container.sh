# What the docker and podman lanes share. No flag changes a container's seccomp filter,
# AppArmor profile, capabilities or masked paths.
mkdir -p /usr/local/go
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,ro,cache=loose goroot /usr/local/go || exit
cd /home/user || exit

# The image has a little of this system's /etc, and a clone. /usr and the tests are
# mounted, as copying them would take minutes.
mkdir -p /run/image && (
	cd /run/image && mkdir -p usr etc/ssl/private root home/user opt/isolate && mkdir -p -m 1777 tmp var/tmp &&
		cp -a /bin /sbin /lib /lib64 . && cp -a /etc/alternatives /etc/ld.so.cache /etc/passwd /etc/group /etc/shadow etc &&
		cp -a /opt/isolate/clone home/user && chown -R 1000:1000 home/user && cp -a /opt/isolate/clone root &&
		tar -cf /run/image.tar .
) || exit

# contained COMMAND... runs in a new container. $engine is how the engine is called, and
# $who the user inside.
contained() {
	$engine run --rm --network none --user "$who" -v /usr:/usr:ro -v /opt/isolate:/opt/isolate:ro \
		-e PATH=/opt/isolate:/usr/local/go/bin:/usr/sbin:/usr/bin -e ISOLATE_BIN -e ISOLATE_TEST_CGROUP=0 \
		-e ISOLATE_TEST_BACKEND=landlock -w /opt/isolate/e2e localhost/image "$@"
}

# is_confined shows that the profiles are in force, and that they are what stops namespaces.
is_confined() {
	contained grep '^Seccomp:.2' /proc/self/status &&
		refuses 'container' contained isolate run --root none --backend namespaces -- true
}

# The sandbox's Go cache is filled first, or the guest would compile for ten minutes.
first_command() {
	contained sh -c 'cd ~/clone && isolate run -c "cp -rT /opt/isolate/go-cache \$(go env GOCACHE)" 2>/dev/null &&
		isolate run -- go run ./examples/hello && isolate doctor' >/run/out 2>&1
	status=$?
	cat /run/out
	[ $status = 0 ] && grep -q '^Hello from' /run/out && grep -qi '^isolate: .*landlock' /run/out
}

# try NAME runs the checks for the present $engine and $who.
try() {
	step "$1: is confined" is_confined
	step "$1: the README's first command" first_command
	step "$1: the README's examples" go_test contained e2e.test -test.run '^TestReadme$'
	step "$1: e2e scripts" go_test contained e2e.test -test.run "^TestScripts$/($scripts)"
}
