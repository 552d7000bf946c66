#!/usr/bin/env bash
# Installs the programs that the tests run, if any is missing. Each line is a program and its Debian package.
set -euo pipefail

missing=()
while read -r program package; do
  PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin command -v "$program" >/dev/null || missing+=("$package")
done <<'END'
cc gcc
chromium chromium
crun crun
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

as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")

update_lists() {
  if ! command -v apt-get >/dev/null; then
    echo "The tests need these Debian packages: $*" >&2
    exit 1
  fi
  echo "Fetching what the tests need: $*" >&2
  "${as_root[@]}" apt-get update -qq
}
if [ ${#missing[@]} != 0 ]; then
  update_lists "${missing[@]}"
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
fi

# Docker's default seccomp filter. The package is only unpacked, since it depends on dozens of others.
docker=$(dirname "$0")/../target/docker
if [ ! -s "$docker/default.json" ]; then
  update_lists golang-github-docker-docker-dev
  mkdir -p "$docker"
  (
    cd "$docker"
    apt-get download -qq golang-github-docker-docker-dev >&2
    dpkg-deb --fsys-tarfile ./*.deb | tar -xO --wildcards '*/profiles/seccomp/default.json' >default.json
    rm ./*.deb
  )
fi

# Debian does not package py-spy.
py_spy=$(dirname "$0")/../target/py-spy
[ -x "$py_spy/bin/py-spy" ] || pip3 install --quiet --target "$py_spy" py-spy==0.4.4 >&2
