name: quickstart
description: A calculator that also converts units. It needs no key and no network.

agent:
  type: python
  config:
    target: calculator:answer

defaults:
  trials_per_task: 3
  graders:
    - type: numeric
      config: {tolerance: 0.01}

execution:
  concurrency: 4

gate:
  fail_under: 0.8

task_files:
  - tasks/*.yaml

output:
  format: [json, html]
