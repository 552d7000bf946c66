description: An everyday coding agent with no permission prompts; reads the project's CLAUDE.md and skills
permission_mode: bypassPermissions
from_project: [claude_md, skills]
keep_state: true
hooks: {status_line: true}
