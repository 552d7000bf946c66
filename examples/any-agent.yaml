# One scenario for every agent. Run it on all three with the variants claude, codex and opencode.
prompt: greet.sh has a typo. Fix it.
project:
  files:
    greet.sh: |
      echo "Helo, $1!"
user:
  messages: [Show me that it works.]
checks:
  - {name: greets, run: 'test "$(sh greet.sh world)" = "Hello, world!"'}
  - {name: shows it, judge: The agent ran the script after it had fixed it.}
