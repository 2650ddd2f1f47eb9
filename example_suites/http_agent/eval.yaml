# For a service of your own: AGENT_URL=http://localhost:8000/chat pytest example_suites/http_agent
name: http-agent

agent:
  type: http
  config:
    url: ${AGENT_URL}
    headers:
      Authorization: Bearer ${AGENT_TOKEN:-none}
    body:
      question: "{{.Prompt}}"
      locale: "{{.Params.locale}}"
    response_path: answer.text

defaults:
  graders:
    - type: contains
      config: {ignore_case: true}
    - type: limits
      config: {max_latency: 10s}

execution:
  concurrency: 4
  rate_limit_rps: 20
  max_retries: 2

tasks:
  - id: opening-hours
    input:
      prompt: When do you open on Saturday?
      params: {locale: en}
    expected: {text: "10:00"}

  - id: opening-hours-zh
    input:
      prompt: 周六几点开门？
      params: {locale: zh}
    expected: {text: "10:00"}
