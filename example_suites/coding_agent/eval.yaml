# The agent edits a copy of repo/. Tests that it never sees are then copied over that, and decide.
name: coding-agent

agent:
  type: command
  config:
    command: python
    args: ["{{.SuiteDir}}/repair.py"]

execution:
  concurrency: 2

tasks:
  - id: fixes-the-mean
    input: {prompt: Make the examples in stats.py come true.}
    workspace:
      copy: repo
      overlay: hidden_tests
    graders:
      - type: command
        config: {command: python, args: [-m, pytest, -q, --disable-plugin-autoload]}
      - type: file
        config: {path: stats.py, contains: [def mean, ">>> mean"]}
