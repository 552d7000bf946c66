#!/usr/bin/env bash
# Installs the package managers that tests/e2e/tools runs under target/tools, and prints that folder.
set -euo pipefail
cd "$(dirname "$0")/.."
conda=$(.ci/conda-tools managers conda=26.7.3 go-nocgo=1.26.3 gradle=9.3.1 openjdk=17 pip)
tools=$(cd "$conda/../.." && pwd -P)

python_packages=(uv==0.14.0 poetry==2.5.4 pipx==1.22.0 pre-commit==4.7.0)
node_packages=(pnpm@12.31.0 pnpm9@npm:pnpm@9.15.9 yarn@1.22.22 berry@npm:@yarnpkg/cli-dist@4.19.0 bun@1.5.0 playwright-core@1.66.1)
wanted="${python_packages[*]} ${node_packages[*]}"
if [ "$(cat "$tools/managers/.more" 2>/dev/null)" != "$wanted" ]; then
  rm -rf "$tools/python" "$tools/node"
  "$conda/python" -m venv "$tools/python"
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check "${python_packages[@]}" >&2
  mkdir "$tools/node"
  npm install --prefix "$tools/node" --no-fund --no-audit --force "${node_packages[@]}" >&2
  echo "$wanted" >"$tools/managers/.more"
fi
echo "$tools"
