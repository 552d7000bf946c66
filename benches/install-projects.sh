#!/usr/bin/env bash
# Fetches three small real projects with their dependencies, under target/bench-projects, for benches/tools.py.
set -euo pipefail
cd "$(dirname "$0")/.."
pnpm=$PWD/target/tools/node/node_modules/.bin/pnpm
[ ! -e target/bench-projects/done ] || exit 0
rm -rf target/bench-projects
mkdir -p target/bench-projects/{rust/src,rust/.cargo,node,python}
cd target/bench-projects

cat >rust/Cargo.toml <<'END'
[package]
name = "app"
version = "1.0.0"
edition = "2021"

[dependencies]
aho-corasick = "=1.1.5"
regex-lite = "=0.1.9"

[workspace]
END
echo 'fn main() { println!("{:?}", (regex_lite::Regex::new("a"), aho_corasick::AhoCorasick::new(["a"]))); }' >rust/src/main.rs
echo target >rust/.gitignore
(cd rust && cargo vendor --quiet)
printf '[source.crates-io]\nreplace-with = "vendor"\n[source.vendor]\ndirectory = "vendor"\n' >rust/.cargo/config.toml

echo '{"dependencies": {"eslint": "9.30.0", "express": "5.1.0"}}' >node/package.json
echo node_modules >node/.gitignore
(cd node && "$pnpm" install --store-dir ../store && rm -r node_modules)

python3 -m pip download --quiet --no-deps --no-binary toolz toolz==1.0.0
tar -xf toolz-*.tar.gz -C python --strip-components 1
python3 -m pip install --quiet --target python/.packages pytest==8.4.1
printf '.packages\n__pycache__\n' >python/.gitignore
touch done
