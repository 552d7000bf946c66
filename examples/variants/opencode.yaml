agent: opencode
