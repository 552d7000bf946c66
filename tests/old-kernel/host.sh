#!/usr/bin/env bash
# What needs a whole machine to change: real sudo, Debian's switch for user namespaces, and cgroup v2.
set -euo pipefail
[ -e /scratch/job ] || { echo "This changes the machine. Only tests/old-kernel.sh runs it, in its guest." >&2; exit 1; }

# expect NAME TEXT COMMAND...: the command's output holds the text.
expect() {
  local output
  output=$("${@:3}" 2>&1) || true
  [[ $output == *"$2"* ]] || { printf 'FAILED: %s\n%s\n' "$1" "$output"; failed=1; return; }
  echo "ok: $1"
}
as_user() { setpriv --reuid=tester --regid=tester --init-groups env -i HOME=/home/tester PATH=/usr/local/bin:/usr/bin:/bin "$@"; }
failed=0
examples=$PWD/examples

ip link set lo up
hostname localhost
dpkg-deb --fsys-tarfile /scratch/sudo_*.deb | tar -x --keep-directory-symlink -C /
install /scratch/brig /usr/local/bin/brig
useradd --create-home tester
echo 'tester ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/tester
as_user mkdir /home/tester/work
cd /home/tester/work

expect "the doctor finds ABI 2" "ABI 2" as_user brig doctor
sysctl -q kernel.unprivileged_userns_clone=0
expect "brig does without namespaces" "the landlock backend" as_user brig exec -- true
expect "the switch is named" "unprivileged_userns_clone=1" as_user brig exec --backend namespaces -- true
expect "sudo gets past it, as the user" "tester" as_user sudo brig exec -- sh -c 'id -un >made; cat made'
expect "sudo passes the probes" "passed" as_user sh -c 'sudo brig doctor && echo passed'
expect "sudo works on a terminal" "tester" as_user script -qec 'sudo brig exec -- id -un' /dev/null
as_user mkdir -p /home/tester/.local/bin
as_user ln -s "$BRIG_TEST_CLAUDE" /home/tester/.local/bin/claude
expect "sudo finds the user's agent, and starts the oracle's cell" "I read the logs myself" \
  as_user sudo brig session "$examples/interactive.yaml" --script "$examples/scripts/interactive.yaml"
expect "nothing of root's is left" "0 files" sh -c 'echo "$(find /home/tester ! -user tester | wc -l) files"'
expect "a root shell stays root" "agent" as_user sudo sh <<<'XDG_STATE_HOME=/tmp/state brig exec -- id -un'
sysctl -q kernel.unprivileged_userns_clone=1

# As systemd has it: a subtree that is the user's, with the process in a leaf.
slice=/sys/fs/cgroup/tester
printf 'sandbox: {limits: {memory: 64MiB}}' >/tmp/memory.yaml
printf 'sandbox: {limits: {cpus: 0.5}}' >/tmp/cpu.yaml
hog=(-- dd if=/dev/zero of=/dev/null bs=200M count=1)
expect "without a limit the hog lives" "1+0 records out" as_user brig exec "${hog[@]}"
expect "a cgroup of root's is refused" "systemd-run" as_user brig exec --profile /tmp/memory.yaml -- true
expect "root's memory limit holds" "limit on memory" env XDG_STATE_HOME=/tmp/state brig exec --profile /tmp/memory.yaml "${hog[@]}"
echo '+memory +cpu +pids' >/sys/fs/cgroup/cgroup.subtree_control
mkdir -p $slice/shell
chown -R tester $slice
echo $$ >$slice/shell/cgroup.procs
expect "a user's memory limit holds" "limit on memory" as_user brig exec --profile /tmp/memory.yaml "${hog[@]}"
expect "the CPU limit is set" "50000 100000" \
  as_user brig exec --profile /tmp/cpu.yaml --allow-read $slice -- sh -c "cat $slice/brig-*/cpu.max"
echo 150M >$slice/shell/memory.max
expect "the launcher's own limit still binds" "137" as_user sh -c 'brig exec --profile /tmp/cpu.yaml "$@"; echo $?' - "${hog[@]}"
expect "no cgroup is left" "0 left" sh -c 'echo "$(find /sys/fs/cgroup -name "brig-*" | wc -l) left"'
exit $failed
