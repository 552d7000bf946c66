# A tour: a small project with a bug, a question, a follow-up in persona, a skill, and the jail's walls.
prompt: The check in this project fails. Find out why, and fix it.

project:
  claude_md: Ask before you choose between two fixes.
  skills: [skills/release-notes]
  git_init: true
  git_commit: true
  files:
    total.sh: |
      # Adds up the prices on stdin, one a line.
      total=1
      while read -r price; do total=$((total + price)); done
      echo "$total"
    check.sh: |
      total=$(printf '2\n3\n' | sh total.sh)
      [ "$total" = 5 ] && echo passed || { echo "expected 5, got $total"; exit 1; }

user:
  persona: You own this shop. You like the smallest fix, and want release notes once it works.
  max_turns: 2
