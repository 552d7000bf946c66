agent:
  - text: I'll write the script, then run it.
    tool: Write
    input: {file_path: greet.sh, content: "echo \"Hello, $1!\"\n"}
  - tool: Bash
    input: {command: sh greet.sh world}
  - text: greet.sh prints "Hello, world!".
