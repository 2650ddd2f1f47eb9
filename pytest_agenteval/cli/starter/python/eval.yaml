# yaml-language-server: $schema=schemas/suite.schema.json
# The settings of the evals in this folder. All are optional.
name: my-eval

execution:
  concurrency: 8

gate:
  fail_under: 0.8

# For trial.expect("llm", rubric="..."):
# judge:
#   model: gpt-6-luna

output:
  format: [json, html]
