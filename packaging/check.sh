#!/usr/bin/env bash
# Installs brig in each supported way, below a temporary folder, and uses each copy from outside the
# checkout. It builds a release binary several times, so CI does not run it. Commit first: two of the
# ways take only what git has. Arguments pick among the ways: path, git, crate, deb.
set -euo pipefail
cd "$(dirname "$0")/.."
repo=$PWD
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$repo/target}
version=$(cargo pkgid --package brig-cli | sed 's/.*[@#]//')
claude=$(examples/install-claude.sh)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"
cp examples/simple.yaml "$stage/session.yaml"
cp examples/scripts/simple.yaml "$stage/script.yaml"
cd "$stage"

use() {
  # shellcheck disable=SC2016
  "$repo/tests/isolate.sh" env BRIG_CLAUDE="$claude" bash -euxc '
    [ "$("$0" --version)" = "brig $1" ]
    profiles=$("$0" list)
    [[ $profiles == *crankfix* ]]
    transcript=$("$0" session session.yaml --script script.yaml)
    [[ $transcript == *"greet.sh prints"* ]]
    [ "$(cat "$TMPDIR"/*/project-*/greet.sh)" = "echo \"Hello, \$1!\"" ]' "$1" "$version"
}

by_path() {
  cargo install --locked --root path --path "$repo"
  use path/bin/brig
}

by_git() {
  cargo install --locked --root git --git "file://$repo" --rev "$(git -C "$repo" rev-parse HEAD)" brig-cli
  use git/bin/brig
}

by_crate() {
  # The install below is the verification, and from the archives alone.
  (cd "$repo" && cargo package --workspace --locked --no-verify)
  for crate in brig-cli brig-sandbox; do
    tar -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate"
    test -s "$crate-$version/LICENSE-MIT"
  done
  cargo install --root crate --path "brig-cli-$version" \
    --config "patch.crates-io.brig-sandbox.path = '$stage/brig-sandbox-$version'"
  use crate/bin/brig
}

by_deb() {
  dpkg-deb --raw-extract "$("$repo/packaging/build-deb.sh")" deb
  use deb/usr/bin/brig
  zgrep -q 'allow\\-domain' deb/usr/share/man/man1/brig-exec.1.gz
  # shellcheck disable=SC2016
  bash -c '. "$0"; COMP_WORDS=(brig exec --allow-dom) COMP_CWORD=2; _brig brig --allow-dom exec
    [ "${COMPREPLY[*]}" = --allow-domain ]' deb/usr/share/bash-completion/completions/brig
  zsh -n deb/usr/share/zsh/vendor-completions/_brig

  export DPKG_ROOT=$stage/deb
  mkdir -p deb/etc/apparmor.d/abi
  deb/DEBIAN/postinst configure
  test ! -e deb/etc/apparmor.d/brig
  touch deb/etc/apparmor.d/abi/4.0
  deb/DEBIAN/postinst configure
  grep -q '"/usr/bin/brig"' deb/etc/apparmor.d/brig
  deb/DEBIAN/postrm remove
  test ! -e deb/etc/apparmor.d/brig
  unset DPKG_ROOT
}

[ $# -gt 0 ] || set -- path deb git crate
for way in "$@"; do
  "by_$way"
  echo "== $way: works"
done
