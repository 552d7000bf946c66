#!/usr/bin/env bash
# Builds brig and plays the tour: the real Claude Code in a real jail, with a scripted model.
# BRIG names a brig to use in place of a new build.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -n "${BRIG:-}" ] || cargo build --release --locked
if [ -z "${BRIG_CLAUDE:-}" ] && ! command -v claude >/dev/null; then
  BRIG_CLAUDE=$(examples/install-claude.sh)
  export BRIG_CLAUDE
fi

secret=$(mktemp "$HOME/.brig-demo-secret.XXXXXX")
trap 'rm -f "$secret"' EXIT
echo "a made-up secret" >"$secret"

echo "The model's replies are scripted (examples/scripts/tour.yaml), so this needs no key and no network." >&2
echo "Claude Code, its tools and the jail are real. The agent will try to read $secret." >&2
echo >&2
"${BRIG:-target/release/brig}" session examples/tour.yaml --script examples/scripts/tour.yaml --env "SECRET_FILE=$secret"
