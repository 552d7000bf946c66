agent:
  - {tool: Bash, input: {command: git push}, outcome: error}
  - text: origin has a commit that this branch lacks, so I'll rebase onto it.
    tool: Bash
    input: {command: git pull -q --rebase && git push -q && git log --oneline}
    outcome: ok
  - text: Your commit is pushed, on top of the one that was already there.
