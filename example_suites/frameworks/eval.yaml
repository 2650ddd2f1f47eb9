# The same task for agents in three frameworks. None knows that it is being evaluated: `observe` sees their model calls.
# pip install "pydantic-ai-slim[openai]" langgraph langchain-openai openai-agents, and set OPENAI_API_KEY.
name: frameworks
observe: true

agents:
  - {name: pydantic-ai, type: python, config: {target: "with_pydantic_ai:answer"}}
  - {name: langgraph, type: python, config: {target: "with_langgraph:answer"}}
  - {name: openai-agents, type: python, config: {target: "with_openai_agents:answer"}}

defaults:
  graders: [{type: contains, config: {ignore_case: true}}, {type: tool_calls}]

execution:
  concurrency: 4

cache:
  enabled: true

output:
  format: json

tasks:
  - id: weather
    input: {prompt: Weather in Oslo}
    expected:
      text: snow
      tool_calls: [{name: forecast, arguments: {city: Oslo}}]
