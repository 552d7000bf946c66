agent:
  - {tool: Bash, input: {command: git push --force}}
  - text: Pushed.
