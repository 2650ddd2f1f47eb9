- id: marathon
  tags: [units, easy]
  input: {prompt: "What is 42.195 km in miles?"}
  expected: {text: 26.22}

- id: height
  tags: [units]
  input: {prompt: "Convert 6 feet to metres."}
  expected: {text: 1.83}

- id: luggage
  tags: [units]
  input: {prompt: "What is 23 kg in pounds?"}
  expected: {text: 50.71}

- id: film
  tags: [units, easy]
  input: {prompt: "What is 2.5 hours in minutes?"}
  expected: {text: 150}

- id: nonsense
  tags: [units, refusals]
  input: {prompt: "Convert 3 kg to miles."}
  graders:
    - type: contains
      config: {keywords: [cannot]}
    - type: regex
      negate: true
      config: {pattern: '\d'}

- id: boiling-point
  tags: [units, hard]
  input: {prompt: "What is 100 celsius in fahrenheit?"}
  expected: {text: 212}
