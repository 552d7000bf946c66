agent: claude
