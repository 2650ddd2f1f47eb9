# Replies with known verdicts. Name this file in the suite's `example_files`, for `agent-eval check`.
- task: greets
  output: 你好
  pass: true
  note: polite
