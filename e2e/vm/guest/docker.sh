# Docker's daemon, with root and with an ordinary user in the container.
. /opt/isolate/container.sh

# The guest has no network, and no modules for one.
mkdir -p /etc/docker
echo '{"bridge": "none", "iptables": false, "ip6tables": false, "ip-masq": false}' >/etc/docker/daemon.json
systemctl start docker && docker import /run/image.tar localhost/image >/dev/null || { journalctl -n 30 --no-pager; exit 1; }
engine=docker who=root

all() {
	docker --version
	step "Docker's AppArmor profile is in force" contained grep -x 'docker-default (enforce)' /proc/self/attr/current
	who=root && try "root"
	who=user && try "user"
}
steps all
