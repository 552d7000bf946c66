#!/usr/bin/env bash
# Builds a .deb for this machine's architecture, and prints its path. Needs Debian's dpkg-dev.
# DEBFULLNAME and DEBEMAIL name its maintainer.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/debian/brig

cargo build --release --locked
cargo run --locked --example package-assets -- "$root"
install -D "$target/release/brig" "$root/usr/bin/brig"
install -D -m 644 -t "$root/usr/share/doc/brig" README.md docs/*.md
install -D -t "$root/DEBIAN" packaging/debian/postinst packaging/debian/postrm
gzip -9n "$root"/usr/share/man/man1/*
{
  echo "brig is under the MIT licence or, at your choice, /usr/share/common-licenses/Apache-2.0."
  echo
  cat LICENSE-MIT
} >"$root/usr/share/doc/brig/copyright"

version=$(cargo pkgid --package brig-cli | sed 's/.*[@#]//')
architecture=$(dpkg --print-architecture)
# dpkg-shlibdeps reads nothing from this file, and refuses to run without it.
touch "$stage/debian/control"
libraries=$(cd "$stage" && dpkg-shlibdeps -O debian/brig/usr/bin/brig | sed 's/^shlibs:Depends=//')
cat >"$root/DEBIAN/control" <<END
Package: brig
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-the brig contributors} <${DEBEMAIL:-brig@example.com}>
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${libraries:+$libraries, }ca-certificates
Recommends: git
Section: devel
Priority: optional
Description: run untrusted coding agents in an OS jail
 The jail sees one work folder, holds no real credential and reaches only the
 hosts that you list. Claude Code is installed separately.
END
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

package=$target/debian/brig_${version}_$architecture.deb
mkdir -p "$target/debian"
dpkg-deb --root-owner-group --build "$root" "$package" >&2
echo "$package"
