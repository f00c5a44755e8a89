# The Vagrant machine's steps that need no network. The host has done the build.
# Times under emulation mean nothing, so the benchmarks take few samples.
export BENCHMARK_FLAGS='-rounds 3'
steps step "provision.sh test benchmark" sh /opt/isolate/provision.sh user $share/results test benchmark
