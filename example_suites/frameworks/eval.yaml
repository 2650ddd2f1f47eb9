# The same tasks for a pydantic-ai agent and a LangGraph agent. Both run on scripted models, so no key is needed.
# pip install pydantic-ai-slim langgraph
name: frameworks

agents:
  - {name: pydantic-ai, type: python, config: {target: "with_pydantic_ai:evaluate"}}
  - {name: langgraph, type: python, config: {target: "with_langgraph:evaluate"}}

defaults:
  graders: [{type: contains}, {type: tool_calls}]

execution:
  concurrency: 4

output:
  format: json

tasks:
  - id: weather
    input: {prompt: Weather in Oslo}
    expected:
      text: Snow in Oslo
      tool_calls: [{name: forecast, arguments: {city: Oslo}}]
