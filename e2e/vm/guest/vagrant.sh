# The Vagrant machine's steps that need no network. The host has done the build.
# The guest has no compilers, and times under emulation mean nothing, so this
# takes the lane's scripts and a few samples of two benchmarks.
export E2E_RUN="^TestScripts\$/$scripts" BENCHMARK_FLAGS='-rounds 2 start memory'
ln -s /opt/isolate /vagrant
steps step "provision.sh test benchmark" sh /opt/isolate/provision.sh user $share/results test benchmark
