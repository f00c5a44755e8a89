# Usage: kernel.sh MIRROR RELEASE ARCH MODULES
# Leaves a Debian release's vmlinuz in the current folder, and initrd/ with busybox
# and the modules, named in load order. The host's own apt state is left alone.
mkdir -p apt/lists/partial initrd/bin initrd/modules
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $1 $2 main" >apt/sources.list
cat >apt/config <<CONFIG
Dir::State "$PWD/apt";
Dir::State::status "/dev/null";
Dir::Cache "$PWD/apt";
Dir::Etc::SourceList "$PWD/apt/sources.list";
Dir::Etc::SourceParts "/dev/null";
Dir::Etc::Parts "$PWD/apt/parts";
APT::Architecture "$3";
APT::Architectures { "$3"; };
Acquire::Languages "none";
CONFIG
# Of the host's settings, only those for reaching the mirror apply.
mkdir apt/parts
apt-config dump Acquire | grep -v IndexTargets >apt/parts/acquire.conf
export APT_CONFIG="$PWD/apt/config" LC_ALL=C
apt-get -qq --error-on=any update
apt-get download busybox-static $(apt-cache depends --important "linux-image-$3" | awk '$2 ~ /^linux-image/ { print $2 }')
for deb in *.deb; do dpkg -x "$deb" tree; done
cp "$(find tree -type f -name busybox -path '*bin/*')" initrd/bin
[ -e tree/lib/modules ] || { mkdir -p tree/lib && ln -s ../usr/lib/modules tree/lib/modules; }
release=$(ls tree/lib/modules)
cp "$(find tree -type f -name 'vmlinuz*' | head -n 1)" vmlinuz
depmod -b tree "$release"
modprobe -C /dev/null -d "$PWD/tree" -S "$release" --show-depends -a $4 >order
n=100
# crc32c-intel is an alternative that refuses to load on some processors.
for file in $(awk '$1 == "insmod" && $2 !~ /crc32c-intel/ && !seen[$2]++ { print $2 }' order); do
	n=$((n + 1))
	to=initrd/modules/$n-$(basename "${file%.ko*}").ko
	case $file in
	*.xz) xz -dc "$file" >"$to" ;;
	*) cp "$file" "$to" ;;
	esac
done
rm -r apt tree order ./*.deb
