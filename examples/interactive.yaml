# The agent asks two questions. One has a fixed answer, and the oracle takes the other in persona.
prompt: Ask me how the service should store and log its data, then write my choices to service.ini.
tools: [Write, AskUserQuestion]
user:
  persona: You run a small service by yourself, and want logs that both people and programs can read.
  answers: {database: SQLite}
