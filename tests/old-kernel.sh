#!/usr/bin/env bash
# Runs tests on Debian 12's Linux 6.1 under QEMU, as root and as an ordinary user. The guest has no
# network device. It sees this machine's files read-only, and keeps its changes on a scratch disk.
#
#   tests/old-kernel.sh                 the guard tests, then tests/old-kernel/host.sh
#   tests/old-kernel.sh FILTER...       only these tests
#   tests/old-kernel.sh --run COMMAND   a shell command, as root
#
# Run it as root on Debian 12 for x86-64, with the packages qemu-system-x86, cpio and kmod.
set -euo pipefail
cd "$(dirname "$0")/.."
repo=$PWD
cache=$repo/target/old-kernel

if [ ! -e "$cache/complete" ]; then
  rm -rf "$cache"
  mkdir -p "$cache"/stage/{bin,modules}
  kernel=$(apt-cache depends linux-image-amd64 | grep -o 'linux-image-6\.1\.[^ ]*')
  (cd "$cache" && apt-get download -qq "$kernel" busybox-static sudo)
  dpkg-deb -x "$cache"/linux-image-*.deb "$cache/kernel"
  dpkg-deb -x "$cache"/busybox-static_*.deb "$cache/stage"
  depmod -b "$cache/kernel" "${kernel#linux-image-}"
  modprobe -d "$cache/kernel" -S "${kernel#linux-image-}" --show-depends -a \
    virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 overlay |
    awk '$1 == "insmod" && !seen[$2]++ { printf "%s %02d.ko\n", $2, NR }' |
    while read -r module name; do cp "$module" "$cache/stage/modules/$name"; done
  touch "$cache/complete"
fi
cp tests/old-kernel/init "$cache/stage/init"
(cd "$cache/stage" && find . | cpio --quiet -o -H newc) >"$cache/initramfs"

tests/install-tools.sh
claude=$(examples/install-claude.sh)
e2e=$(cargo test --workspace --lib --tests --features test-switches --no-run --message-format=json-render-diagnostics | grep -o 'target/debug/deps/e2e-[0-9a-f]*' | uniq)
run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT

# Copies, so that a build meanwhile does not change the programs under the guest.
mkdir -m 755 "$run/disk"
cp "$e2e" "$run/disk/e2e"
cp target/debug/brig "$cache"/sudo_*.deb "$run/disk"
# Compilers, a browser and large trees are too slow under emulation.
guards=(guards::{closed_on_failure,files,network,processes,your_folder} jail:: --skip chromium
  the_environment_starts_empty no_thread_of_a_recorded_agent every_way_reaches_the_allowed applied_files_are_the_owners)
suite() { printf 'tests/isolate.sh /scratch/e2e --test-threads=1%s' "$(printf ' %q' "$@")"; }
case ${1:-} in
  --run) job=$2 ;;
  "") job="$(suite "${guards[@]}"); code=\$?; tests/old-kernel/host.sh && exit \$code" ;;
  *) job=$(suite "$@") ;;
esac
printf 'export BRIG_TEST_BINARY=/scratch/brig BRIG_TEST_CLAUDE=%q BRIG_TEST_USERS=%q HOME=%q PATH=%q\ncd %q\n%s\n' \
  "$claude" "${BRIG_TEST_USERS:-}" "$HOME" "$PATH" "$repo" "$job" >"$run/disk/job"
mkfs.ext4 -q -d "$run/disk" "$run/disk.img" 8G >/dev/null

qemu-system-x86_64 -nodefaults -no-reboot -display none -serial stdio -nic none -cpu max -smp 1 -m 3G \
  -kernel "$cache"/kernel/boot/vmlinuz-* -initrd "$cache/initramfs" \
  -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off' \
  -drive "file=$run/disk.img,format=raw,if=virtio,cache=unsafe" \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee "$run/console"
echo
grep -q '^the guest exits with 0' "$run/console"
