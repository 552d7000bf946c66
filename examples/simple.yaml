# The smallest session: one prompt, and no follow-ups.
prompt: Write a shell script greet.sh that greets the name it is given, and try it.
