# One fixed follow-up, and then up to two from the oracle.
prompt: Write slug.sh, which turns its argument into a lower-case slug.
user:
  messages: [Show me that it works.]
  max_turns: 2
  persona: You review code for edge cases. You want repeated spaces handled, and are then satisfied.
