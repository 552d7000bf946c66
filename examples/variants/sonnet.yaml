model: claude-sonnet-4-6
