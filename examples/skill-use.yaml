# The agent gets a copy of a skill.
prompt: Write release notes to NOTES.md. The export button no longer crashes.
project:
  skills: [skills/release-notes]
