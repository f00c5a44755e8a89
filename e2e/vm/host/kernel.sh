# Usage: kernel.sh PACKAGES MODULES
# Leaves vmlinuz and modules/, named in load order, in the current folder.
apt-get download $1
for deb in *.deb; do dpkg -x "$deb" tree; done
[ -e tree/lib/modules ] || { mkdir -p tree/lib && ln -s ../usr/lib/modules tree/lib/modules; }
release=$(ls tree/lib/modules)
cp "$(find tree -type f -name 'vmlinuz*' | head -n 1)" vmlinuz
depmod -b tree "$release"
modprobe -C /dev/null -d "$PWD/tree" -S "$release" --show-depends -a $2 >order
mkdir modules
n=100
# crc32c-intel is an alternative that refuses to load on some processors.
for file in $(awk '$1 == "insmod" && $2 !~ /crc32c-intel/ && !seen[$2]++ { print $2 }' order); do
	n=$((n + 1))
	to=modules/$n-$(basename "${file%.ko*}").ko
	case $file in
	*.xz) xz -dc "$file" >"$to" ;;
	*.zst) zstd -dc "$file" >"$to" ;;
	*) cp "$file" "$to" ;;
	esac
done
rm -r tree order ./*.deb
