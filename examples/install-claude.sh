#!/usr/bin/env bash
# Installs the Claude Code that brig is tested with under target/, and prints its path.
set -euo pipefail
version=2.1.358
prefix=$(cd "$(dirname "$0")/.." && pwd)/target/claude
if ! grep -qs "\"version\": \"$version\"" "$prefix/node_modules/@anthropic-ai/claude-code/package.json"; then
  mkdir -p "$prefix"
  npm install --prefix "$prefix" --no-fund --no-audit "@anthropic-ai/claude-code@$version" >&2
fi
echo "$prefix/node_modules/.bin/claude"
