# Needs OPENAI_API_KEY. Set OPENAI_BASE_URL to use any other server that speaks OpenAI's API.
name: hosted-model

agent:
  type: openai
  config:
    model: gpt-6-luna
    api_key: ${OPENAI_API_KEY}
    system: You are a patient tutor. Answer in one or two sentences.

judge:
  model: gpt-6.2-sol
  api_key: ${OPENAI_API_KEY}

defaults:
  trials_per_task: 3

execution:
  concurrency: 8
  max_retries: 3

cache:
  enabled: true

gate:
  fail_under: 0.8

tasks:
  - id: capital
    tags: [geography]
    input: {prompt: "What is the capital of Australia?"}
    expected: {text: Canberra}
    graders:
      - type: contains

  - id: seasons
    tags: [science]
    input: {prompt: "Why is it warmer in summer?"}
    graders:
      - type: llm
        config:
          rubric: Names the tilt of the Earth's axis as the cause, and not the distance from the Sun.
      - type: constraint
        config:
          checks: [{name: brief, max_words: 60}]
