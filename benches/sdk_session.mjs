// The ten-call session through the Agent SDK with its sandbox on, which is how scuttlerun runs.
const [sdk, claude, prompt = "go", tools = "Bash"] = process.argv.slice(2);
const { query } = await import(sdk);

const options = {
  pathToClaudeCodeExecutable: claude,
  model: "claude-haiku-4-5",
  tools: tools.split(","),
  systemPrompt: { type: "preset", preset: "claude_code" },
  settingSources: [],
  permissionMode: "bypassPermissions",
  allowDangerouslySkipPermissions: true,
  sandbox: { enabled: true, autoAllowBashIfSandboxed: true, allowUnsandboxedCommands: false, failIfUnavailable: true },
};
for await (const message of query({ prompt, options })) {
  const failed = message.type === "user" && message.message.content.some?.((block) => block.is_error);
  if (failed || (message.type === "result" && message.is_error)) throw new Error(JSON.stringify(message));
}
