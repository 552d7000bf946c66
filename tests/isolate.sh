#!/usr/bin/env bash
# Runs a command with an empty environment and a throwaway HOME, in a network namespace that has
# only loopback and where the names in tests/hosts resolve. It has a pid namespace too, so that a probe
# that gets out of a jail finds only the tests' own processes. Started by root, it runs the command
# twice: as root and as an ordinary user (BRIG_TEST_USERS picks one). Root's run leaves out the tests that
# BRIG_TEST_ONCE names.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)

run() {
  local home status=0
  home=$(mktemp -d)
  chmod 1777 "$home"
  # Tests often wait for a jail, so two to a core keep the cores busy.
  env -i PATH="$PATH" HOME="$home" TMPDIR="$home" BRIG_TEST_ISOLATED=1 BRIG_TEST_TOOLS_HOME="$HOME" \
    RUST_TEST_THREADS=$((2 * $(getconf _NPROCESSORS_ONLN))) BRIG_TEST_MANAGERS="${BRIG_TEST_MANAGERS:-}" \
    BRIG_TEST_CODEX="${BRIG_TEST_CODEX:-}" BRIG_TEST_OPENCODE="${BRIG_TEST_OPENCODE:-}" \
    BRIG_TEST_ROUNDS="${BRIG_TEST_ROUNDS:-}" BRIG_TEST_CLAUDE="${BRIG_TEST_CLAUDE:-}" BRIG_TEST_BINARY="${BRIG_TEST_BINARY:-}" "$@" || status=$?
  chmod -R u+rwx "$home" 2>/dev/null || true
  rm -rf "$home"
  return $status
}

# In this mount namespace only: lets the ordinary user reach PATH... below the closed FOLDER.
open_up() {
  local folder=$1 stage path
  shift
  stage=$(mktemp -d)
  mount -t tmpfs -o mode=755 tmpfs "$stage"
  for path in "$@"; do
    [[ -d $path && $path == "$folder"/* ]] || continue
    mkdir -p "$stage/${path#"$folder"/}"
    mount --rbind "$path" "$stage/${path#"$folder"/}"
  done
  mount --move "$stage" "$folder"
  rmdir "$stage"
}

if [ "$(uname)" != Linux ]; then
  run "$@"
  exit
fi
if [ "${1:-}" != --inside ]; then
  rootless=()
  [ "$(id -u)" = 0 ] || rootless=(--user --map-current-user --keep-caps)
  # Under nohup or `&`, signals that the tests send would be ignored.
  exec env --default-signal unshare "${rootless[@]}" --net --mount --pid --kill-child --mount-proc "$0" --inside "$@"
fi
shift

ip link set lo up
# A jail numbers its own processes from 1, and tests must tell those from the host's.
echo 10000 2>/dev/null >/proc/sys/kernel/ns_last_pid || for _ in {1..50}; do (:); done
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
mount --bind "$repo/tests/hosts" /etc/hosts

if [ "$(id -u)" != 0 ]; then
  echo "== as an ordinary user (start this as root to test a root launcher too)" >&2
  run setpriv --inh-caps=-all --ambient-caps=-all "$@"
  exit
fi

status=0
if [ "${BRIG_TEST_USERS:-root}" = root ]; then
  echo "== as root" >&2
  skips=()
  for name in ${BRIG_TEST_ONCE:-}; do skips+=(--skip "$name"); done
  run "$@" "${skips[@]}" || status=$?
fi
if [ "${BRIG_TEST_USERS:-user}" = user ]; then
  echo "== as an ordinary user" >&2
  ordinary=(setpriv --reuid=4242 --regid=4242 --clear-groups)
  prefix=
  IFS=/ read -ra parts <<<"${repo#/}"
  for part in "${parts[@]}"; do
    prefix=$prefix/$part
    "${ordinary[@]}" test -x "$prefix" || open_up "$prefix" "$repo" "$HOME"/.{cargo,rustup,pyenv,nvm}
  done
  "${ordinary[@]}" test -x "$HOME" || open_up "$HOME" "$HOME"/.{cargo,rustup,pyenv,nvm}
  cd "$PWD"
  run "${ordinary[@]}" "$@" || status=$?
fi
exit $status
