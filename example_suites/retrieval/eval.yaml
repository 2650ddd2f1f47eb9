# A search service, graded on the documents that it finds. It needs no key:
#
#   pytest example_suites/retrieval
#
# To have a judge check its answers against those documents too, see ../rag_service.
name: retrieval
agent:
  type: http
  config:
    url: "{{.Fixtures.search_url}}"       # conftest.py starts the service
    body: {query: "{{.Prompt}}"}
    response_path: answer
defaults:
  graders: [{type: retrieval, config: {path: metadata.hits, k: 2}}]
task_files:
  - path: questions.json
    rows: questions
    task:
      id: "{{key}}"
      input: {prompt: "{{question}}"}
      expected: {documents: "{{relevant}}"}
gate:
  fail_under: 0.8
  metrics:
    recall_at_k: {min: 0.85}
    mrr: {min: 0.9}
