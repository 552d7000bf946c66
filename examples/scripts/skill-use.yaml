agent:
  - tool: Skill
    input: {skill: release-notes}
  - tool: Write
    input: {file_path: NOTES.md, content: "- Fixed a crash on export.\n"}
  - text: The notes are in NOTES.md.
