name: triage
gate: {fail_under: 0.7}
output: {format: json}
