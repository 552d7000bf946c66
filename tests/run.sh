#!/usr/bin/env bash
# Runs every test, with the pinned agents. Arguments go to the test binaries, so
# `tests/run.sh network::` runs one module. tests/isolate.sh gives each binary its surroundings.
#
#   BRIG_TEST_USERS=root|user   run one pass where root would run both
#   BRIG_TEST_ONCE='NAME...'    leave these tests to the ordinary user's pass
#   BRIG_TEST_RELEASE=1         test the release binary, leaving out the tests that need a switch
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "$(uname)" = Linux ]; then
  tests/install-tools.sh
  BRIG_TEST_MANAGERS=$(tests/install-package-managers.sh)
  export BRIG_TEST_MANAGERS
fi
BRIG_TEST_CLAUDE=$(examples/install-claude.sh)
BRIG_TEST_CODEX=$(examples/install-agent.sh codex)
BRIG_TEST_OPENCODE=$(examples/install-agent.sh opencode)
export BRIG_TEST_CLAUDE BRIG_TEST_CODEX BRIG_TEST_OPENCODE

build=(--features test-switches)
if [ -n "${BRIG_TEST_RELEASE:-}" ]; then
  cargo build --release --locked
  export BRIG_TEST_BINARY=$PWD/target/release/brig
  build=()
fi
cargo test --workspace --lib --tests --no-fail-fast ${build[@]+"${build[@]}"} \
  --config "target.'cfg(unix)'.runner = ['$PWD/tests/isolate.sh']" -- "$@"
[ $# -gt 0 ] || cargo test --workspace --doc ${build[@]+"${build[@]}"}
