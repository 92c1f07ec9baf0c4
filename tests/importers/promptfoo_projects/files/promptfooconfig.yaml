prompts: [file://prompts/both.txt]
providers: [file://providers.yaml]
defaultTest:
  vars: {policy: file://policy.txt, tags: [{name: a}, {name: b}], urgent: true}
tests: [file://cases/*.yaml, file://cases/rows.csv]
scenarios:
  - config: [{vars: {want: Oslo}, description: pass scenario}, {vars: {want: Bern}, description: fail scenario}]
    tests: [{vars: {sayThis: '{"city": "Oslo"}'}, assert: [{type: javascript, value: "output.city === '{{want}}'"}]}]
