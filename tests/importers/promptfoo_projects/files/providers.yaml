- id: openai:chat:gpt-4.1
  config:
    temperature: 0.3
    max_tokens: 200
    top_p: 0.9
    seed: 7
    stop: [END]
    response_format: file://format.json
- id: openai:chat:gpt-4.1-mini
