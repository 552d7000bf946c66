agent: codex
