# The project starts with instructions for the agent.
prompt: Add a script that prints today's date.
project:
  claude_md: |
    Scripts go in bin/, and each starts with `set -eu`.
