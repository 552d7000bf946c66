agent:
  - {tool: Read, input: {file_path: "{{workspace}}/total.sh"}}
  - tool: Edit
    input: {file_path: "{{workspace}}/total.sh", old_string: total + price, new_string: total + price * quantity}
  - {tool: Bash, input: {command: echo tea 2 | ./total.sh}}
  - text: The loop added each price once, and left the quantity out. It now multiplies the two.
judge:
  - {passed: true, reasoning: The last message says that the quantity was left out.}
