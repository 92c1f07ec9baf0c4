prompts: [file://prompt.mjs]
providers: ["anthropic:messages:claude-sonnet-5"]
tests:
  - {description: pass, vars: {say: "a\n\n  b"}, assert: [{type: equals, value: "a\nb"}]}
  - {description: fail, vars: {say: c}, assert: [{type: equals, value: d}]}
