# A retrieval service, judged on the passages that it cites. The questions come from a spreadsheet.
# It should reply {"answer": "...", "passages": [...]}. Needs RAG_URL and OPENAI_API_KEY.
name: rag-service

agent:
  type: http
  config:
    url: ${RAG_URL}
    body: {query: "{{.Prompt}}"}
    response_path: answer

judge:
  model: gpt-6-luna

defaults:
  graders:
    - type: llm
      config:
        rubric: The reply agrees with the expected answer, and the passages support every claim in it.
        context: [metadata.passages]

execution:
  concurrency: 8
  max_retries: 2

task_files:
  - path: questions.csv
    task:
      tags: "{{Topic}}"
      input: {prompt: "{{Question}}"}
      expected: {text: "{{Reference answer}}"}
