description: Every gate tool, and a bash decoy that logs the attempt and refuses
tools: []
gate:
  registry: registry.suite.json
  memory: memory.yaml
  trail_url: http://127.0.0.1:8899/?route=agent.trail
