prompts: [file://prompt.py:build]
providers: [{id: "anthropic:messages:claude-sonnet-4-6", transform: "output.toUpperCase()"}]
defaultTest:
  options: {transform: "file://checks.py:exclaim"}
tests:
  - {description: pass, vars: {say: "yes", want: "YES!"}, assert: [{type: python, value: file://checks.py}]}
  - {description: fail, vars: {say: "no", want: "YES!"}, assert: [{type: python, value: file://checks.py}]}
  - {description: pass made, vars: {say: file://checks.py}, assert: [{type: python, value: "file://checks.py:is_long", config: {least: 4}}]}
