agent:
  - text: CLAUDE.md wants scripts in bin/, with `set -eu`.
    tool: Write
    input: {file_path: bin/today.sh, content: "set -eu\ndate +%F\n"}
  - text: I added bin/today.sh.
