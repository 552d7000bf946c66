#!/usr/bin/env bash
# Installs the Codex or the OpenCode that brig is tested with under target/, and prints its path.
set -euo pipefail
case ${1:-} in
  codex) package=@openai/codex version=0.177.4 ;;
  opencode) package=opencode-ai version=1.19.5 ;;
  *) echo "usage: $0 codex|opencode" >&2 && exit 2 ;;
esac
prefix=$(cd "$(dirname "$0")/.." && pwd)/target/agents/$1-$version
if [ ! -x "$prefix/node_modules/.bin/$1" ]; then
  mkdir -p "$prefix"
  npm install --prefix "$prefix" --no-fund --no-audit "$package@$version" >&2
fi
echo "$prefix/node_modules/.bin/$1"
