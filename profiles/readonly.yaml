description: As default, but the work folder cannot be changed
extends: default
disallowed_tools: [Write, Edit, NotebookEdit]
sandbox:
  filesystem: {deny_write: [.]}
