agent:
  - shell: sed -i.old s/Helo/Hello/ greet.sh && rm greet.sh.old
  - text: The greeting lacked a letter.
  - shell: sh greet.sh world
  - text: It now prints "Hello, world!".
judge:
  - {passed: true, reasoning: The second command ran the script.}
