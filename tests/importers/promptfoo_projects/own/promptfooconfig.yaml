prompts: [file://chat.yaml]
providers: [{id: file://provider.py, config: {field: said}}]
tests:
  - {description: pass, vars: {say: "a \"b\"\nc"}, assert: [{type: javascript, value: "output.said.endsWith('c') && output.system === 'Stay calm.\\n'"}]}
  - {description: fail, vars: {say: d}, assert: [{type: contains, value: '"said":"e"'}]}
