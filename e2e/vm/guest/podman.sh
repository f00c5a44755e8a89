# Podman as root, and rootless for a logged-in user.
. /opt/isolate/container.sh

echo 'user:100000:65536' | tee /etc/subuid >/etc/subgid
chmod 644 /run/image.tar
# One session stays open, so that the user's systemd outlives each check.
login sleep infinity &
who=root

all() {
	podman --version
	engine=podman && $engine import -q /run/image.tar localhost/image >/dev/null && try "root" || return
	engine='login podman' && $engine import -q /run/image.tar localhost/image >/dev/null && try "rootless"
}
steps all
