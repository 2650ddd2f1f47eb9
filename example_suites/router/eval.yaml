# A classifier on a CSV file that has no header. It needs no key:
#
#   pytest example_suites/router
name: router
agent:
  type: python
  config: {target: "router:route"}
defaults:
  graders: [{type: label, config: {labels: [billing, bug, account]}}]
task_files:
  - path: tickets.csv
    columns: [ticket, team]
    task:
      id: "ticket-{{_row}}"
      input: {prompt: "{{ticket}}"}
      expected: {text: "{{team}}"}
gate:
  fail_under: 0.8
  metrics:
    macro_f1: {min: 0.8}
    labels.billing.recall: {min: 1}       # no question about money may go astray
output: {format: html}
