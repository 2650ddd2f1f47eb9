# Any program can be the agent: the prompt arrives on stdin, and stdout is the reply.
name: command-agent

agent:
  type: command
  config:
    command: python
    args: [extract.py]
    timeout: 20s

defaults:
  graders:
    - type: json_match

tasks:
  - id: full-contact
    input: {prompt: "Write to ada@example.com about order 0042."}
    expected:
      fields: {email: ada@example.com, order: "0042"}

  - id: no-order
    input: {prompt: "My address is help@example.org."}
    expected:
      json: {email: help@example.org, order: null}
