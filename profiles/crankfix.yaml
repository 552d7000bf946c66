description: Fixes bugs one after another, acting only through the gate
brief: crankfix.md
tools: []
gate:
  registry: registry.crankfix.json
  memory: memory.yaml
  trail_url: http://127.0.0.1:8899/?route=agent.trail
