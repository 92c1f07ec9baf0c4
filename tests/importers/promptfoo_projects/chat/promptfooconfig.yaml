prompts: [file://chat.json]
providers: ["openai:chat:gpt-5.4-mini"]
defaultTest:
  options: {reasoning_effort: low, response_format: {type: json_object}}
tests:
  - {description: pass first, vars: {say: 'a "one"'}, metadata: {conversationId: x}, assert: [{type: contains, value: one}]}
  - {description: pass apart, vars: {say: other}, metadata: {conversationId: y}}
  - {description: fail second, vars: {say: two}, metadata: {conversationId: x}, assert: [{type: contains, value: one}]}
