- description: pass each of a list
  vars: {sayThis: ['{"city": "Lima"}', '{"city": "Lyon"}']}
  assert: [{type: javascript, value: "file://checks.mjs:startsWithL"}]
- description: fail file
  vars: {sayThis: '{"city": "Rome"}'}
  assert: [{type: javascript, value: "file://checks.mjs:startsWithL"}]
