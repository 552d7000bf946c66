#!/usr/bin/env bash
# Builds brig, installs its peers under target/peers, and measures them side by side.
#
#   benches/run.sh               everything; also draws target/speed.svg
#   benches/run.sh launch gate   only these measures (see benches/measure.py for the names)
#
# The measuring runs as an ordinary user, in a network namespace that has only loopback: the peers
# check for updates and send telemetry.
set -euo pipefail
cd "$(dirname "$0")/.."
peers=$PWD/target/peers

for program in bwrap socat rg python3; do
  command -v $program >/dev/null || { echo "Install these first: bubblewrap socat ripgrep python3" >&2; exit 1; }
done
cargo build --release --locked
tests/install-package-managers.sh >/dev/null
benches/install-projects.sh
BRIG_TEST_CLAUDE=$(examples/install-claude.sh)
BRIG_TEST_CODEX=$(examples/install-agent.sh codex)
BRIG_TEST_OPENCODE=$(examples/install-agent.sh opencode)
export BRIG_TEST_CLAUDE BRIG_TEST_CODEX BRIG_TEST_OPENCODE
[ -d "$peers/node_modules/@anthropic-ai/claude-agent-sdk" ] || npm install --prefix "$peers" --no-fund --no-audit \
  @anthropic-ai/sandbox-runtime@0.0.84 @openai/codex@0.177 @anthropic-ai/claude-agent-sdk@0.3.358
[ -x "$peers/bin/nono" ] || CARGO_PROFILE_RELEASE_OPT_LEVEL=3 CARGO_PROFILE_RELEASE_LTO=off \
  cargo install nono-cli --version '^0.81' --root "$peers"

rm -rf target/bench-homes
mkdir -m 700 target/bench-homes
[ "$(id -u)" != 0 ] || [ "${BRIG_TEST_USERS:-}" = root ] || chown 4242 target/bench-homes
BRIG_TEST_USERS=${BRIG_TEST_USERS:-user} tests/isolate.sh python3 -B benches/measure.py "$@" >target/bench.json
[ $# -gt 0 ] || python3 -B benches/chart.py <target/bench.json >target/speed.svg
