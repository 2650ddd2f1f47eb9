name: custom-grader

agent:
  type: python
  config: {target: "headlines:shorten"}

defaults:
  graders:
    - type: fits                 # a new type, from conftest.py
      config: {characters: 30}
    - type: python               # a plain function that asserts
      config: {target: "headlines:keeps_whole_words"}

tasks:
  - id: long
    input: {prompt: The council has approved a new bridge over the river}
  - id: short
    input: {prompt: Rain is expected}
