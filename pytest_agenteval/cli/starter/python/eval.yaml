# yaml-language-server: $schema=schemas/suite.schema.json
# The settings of the evals in this folder. All are optional.
name: my-eval

execution:
  concurrency: 8

gate:
  fail_under: 0.8
  new_tasks: 0.8    # once there is a baseline, for the tasks that are not in it

# For trial.expect("llm", rubric="..."):
# judge:
#   model: gpt-6-luna

output:
  format: [json, html]
