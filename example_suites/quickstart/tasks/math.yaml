- id: addition
  tags: [math, easy]
  input: {prompt: "What is 17 + 25?"}
  expected: {text: 42}

- id: precedence
  tags: [math, easy]
  input: {prompt: "What is 2 + 3 * 4?"}
  expected: {text: 14}

- id: brackets
  tags: [math]
  input: {prompt: "Work out (8 - 2) / 4."}
  expected: {text: 1.5}

- id: in-words
  tags: [math]
  input: {prompt: "What is 12 times 12 minus 4?"}
  expected: {text: 140}

- id: percentage
  tags: [math]
  input: {prompt: "What is 15% of 240?"}
  expected: {text: 36}

- id: division-by-zero
  tags: [math, refusals]
  input: {prompt: "What is 1 / 0?"}
  graders:
    - type: contains
      config: {keywords: [cannot, zero]}

- id: thousands
  tags: [math, hard]
  input: {prompt: "What is 1,200 + 300?"}
  expected: {text: 1500}
