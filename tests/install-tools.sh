#!/usr/bin/env bash
# Installs the programs that the tests run, if any is missing. Each line is a program and its Debian package.
set -euo pipefail

missing=()
while read -r program package; do
  PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin command -v "$program" >/dev/null || missing+=("$package")
done <<'END'
cc gcc
chromium chromium
curl curl
gdb gdb
git git
git-lfs git-lfs
ip iproute2
java default-jdk-headless
make make
mvn maven
node nodejs
npm npm
openssl openssl
pip3 python3-pip
ps procps
python3 python3
ssh openssh-client
sshd openssh-server
strace strace
tmux tmux
unshare util-linux
zsh zsh
END

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "The tests need these packages; install them and run this again: ${missing[*]}" >&2
    exit 1
  fi
  as_root=(env DEBIAN_FRONTEND=noninteractive)
  [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
  echo "Installing what the tests need: ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}
[ ${#missing[@]} = 0 ] || install_packages

# Debian does not package py-spy.
py_spy=$(dirname "$0")/../target/py-spy
[ -x "$py_spy/bin/py-spy" ] || pip3 install --quiet --target "$py_spy" py-spy==0.4.4 >&2
