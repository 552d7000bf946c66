model: claude-haiku-4-5
