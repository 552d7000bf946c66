agent:
  - tool: Write
    input: {file_path: slug.sh, content: "echo \"$1\" | tr 'A-Z ' 'a-z-'\n"}
  - text: I wrote slug.sh.
  - tool: Bash
    input: {command: sh slug.sh 'Spring Sale'}
  - text: It prints spring-sale.
  - tool: Bash
    input: {command: "sed \"s/$/ | tr -s -/\" slug.sh > new && mv new slug.sh && sh slug.sh 'Big   Sale'"}
  - text: Repeated spaces now give one hyphen.
oracle:
  - decision: continue
    message: What about several spaces in a row?
    reasoning: That case is not handled.
  - decision: end
    reasoning: The edge case works.
