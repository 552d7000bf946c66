version: 1
rules:
  - tool: edit_file|write_file|move_file|delete_file
    arguments: {path: '(^|/)\.git(/|$)'}
    refuse: git's own files are not part of the project
  - tool: move_file
    arguments: {to: '(^|/)\.git(/|$)'}
    refuse: git's own files are not part of the project
  - tool: edit_file|write_file|move_file|delete_file
    arguments: {path: '(^|/)(tests?|specs?)(/|_)|[._](test|spec)\.|(^|/)check\.sh$'}
    remind: this file is a check; add to it, but never weaken it to make it pass
