# yaml-language-server: $schema=schemas/suite.schema.json
name: my-eval

agent:
  type: python
  config:
    target: sample_agent:answer
# To evaluate a model instead:
#   type: openai
#   config:
#     model: gpt-6-luna
#     api_key: ${OPENAI_API_KEY}

defaults:
  trials_per_task: 3
  graders:
    - type: contains
      config: {ignore_case: true}

execution:
  concurrency: 4
  max_retries: 2

gate:
  fail_under: 0.8
  new_tasks: 0.8    # once there is a baseline, for the tasks that are not in it

task_files:
  - tasks/*.yaml

output:
  format: [json, html]
