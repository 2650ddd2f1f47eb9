# Does a model pick the right tool of your MCP server, from its name and description?
#
#   pip install '.[mcp]'
#   pytest example_suites/mcp_server
#
# Then make cancel_order's description in server.py vague, such as "Update a record.", and see a task fail.
name: orders-mcp
agent:
  type: openai
  config:
    model: stand-in                       # for a real model, name it here and take base_url out
    base_url: "{{.Fixtures.model_url}}"
    mcp_servers:
      - {command: python, args: [server.py]}
defaults:
  graders: [{type: tool_calls, config: {allow_extra: false}}]
execution: {concurrency: 4}
tasks:
  - id: track
    input: {prompt: "When will order 17 arrive?"}
    expected: {tool_calls: [{name: track_order, arguments: {order: 17}}]}

  - id: cancel
    input: {prompt: "I do not want order 18 any more."}
    expected: {tool_calls: [{name: cancel_order, arguments: {order: 18}}]}
    tool_results:                         # this comes before the server, so nothing is really cancelled
      cancel_order: [{result: Cancelled.}]

  - id: unknown-order                     # the tool's error goes back to the model
    input: {prompt: "Where is order 99?"}
    expected: {text: no order 99, tool_calls: [{name: track_order}]}
    extra_graders: [{type: contains}]
