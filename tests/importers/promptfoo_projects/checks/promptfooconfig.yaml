# The model says what follows the last "Say: ". Each description starts with promptfoo's verdict.
prompts: ["Be brief. Say: {{say}}"]
providers: ["openai:chat:gpt-4.1-mini"]
assertionTemplates:
  short: {type: javascript, value: "output.length < 9 ? 1 : 0"}
defaultTest:
  assert: [{type: not-icontains, value: forbidden}]
tests:
  - {description: pass without assertions, vars: {say: a}}
  - {description: fail by default, vars: {say: Forbidden}}
  - {description: pass without defaults, vars: {say: Forbidden too}, options: {disableDefaultAsserts: true}}
  - {description: pass words, vars: {say: a dog, words: "cat,dog"}, assert: [{type: contains-any, value: "{{words}}"}]}
  - {description: fail quoted words, vars: {say: a b}, assert: [{type: icontains-any, value: '"a, b", c'}]}
  - {description: pass all, vars: {say: B and 7}, assert: [{type: icontains-all, value: [b, 7]}]}
  - {description: pass number, vars: {say: "42"}, assert: [{type: equals, value: 42}]}
  - {description: fail white space, vars: {say: "Oslo "}, assert: [{type: equals, value: Oslo}]}
  - {description: fail start, vars: {say: " Yes"}, assert: [{type: starts-with, value: "Yes"}]}
  - {description: pass object, vars: {say: '{ "a":1 }'}, assert: [{type: equals, value: {a: 1}}]}
  - {description: pass braces, vars: {say: "{n}", n: x}, assert: [{type: contains, value: "{n}"}]}
  - {description: pass filter, vars: {say: LIMA, city: lima}, assert: [{type: equals, value: "{{ city | upper }}"}]}
  - {description: pass named group, vars: {say: "x12"}, assert: [{type: regex, value: '(?<n>\d+)$'}]}
  - {description: fail Python's flag, vars: {say: abc}, assert: [{type: not-regex, value: '(?i)x'}]}
  - {description: fail schema, vars: {say: '{"b": 1}'}, assert: [{type: is-json, value: {required: [a]}}]}
  - {description: pass inner JSON, vars: {say: 'See {oops} {"a": [1]}.'}, assert: [{type: contains-json, value: {required: [a]}}]}
  - {description: fail inner list, vars: {say: "See [1]"}, assert: [{type: contains-json}]}
  - {description: pass near, vars: {say: kitten}, assert: [{type: levenshtein, value: sitting, threshold: 3}]}
  - {description: fail count, vars: {say: a b c d}, assert: [{type: word-count, value: {min: 2, max: 3}}]}
  - {description: pass refusal, vars: {say: "No, I can’t provide that."}, assert: [{type: is-refusal}]}
  - {description: fail refusal, vars: {say: "I can provide that."}, assert: [{type: is-refusal}]}
  - {description: pass ternary, vars: {say: short}, assert: [$ref: "#/assertionTemplates/short"]}
  - {description: fail ternary, vars: {say: far too long}, assert: [$ref: "#/assertionTemplates/short"]}
  - {description: pass fraction, vars: {say: f1}, assert: [{type: javascript, value: "0.2"}]}
  - {description: fail fraction, vars: {say: f2}, assert: [{type: javascript, value: "0.2", threshold: 0.5}]}
  - {description: pass declaration, vars: {say: "a;b"}, assert: [{type: javascript, value: "const p = output.split(';'); p.length === 2;"}]}
  - {description: pass lines, vars: {say: Rome, want: Rome}, assert: [{type: javascript, value: "const {want} = context.vars\nreturn {pass: output === want, score: 1, reason: context.prompt}"}]}
  - {description: fail without a score, vars: {say: g}, assert: [{type: javascript, value: "({pass: true})"}]}
  - {description: fail throw, vars: {say: no JSON}, assert: [{type: not-javascript, value: "JSON.parse(output).a"}]}
  - {description: pass Python, vars: {say: "[1, 2]", n: 2}, assert: [{type: python, value: "len(json.loads(output)) == context['vars']['n']"}]}
  - {description: fail Python lines, vars: {say: p}, assert: [{type: python, value: "n = len(output)\nreturn n / 4", threshold: 0.5}]}
  - description: pass transforms in order
    vars: {say: '{"a": " x "}'}
    options: {transform: "JSON.parse(output)"}
    assert: [{type: equals, value: x, transform: "output.a.trim()"}, {type: javascript, value: "output.a.length === 3"}]
  - {description: fail transform, vars: {say: t}, assert: [{type: not-contains, value: z, transform: "JSON.parse(output)"}]}
  - {description: pass weightless, vars: {say: w}, assert: [{type: contains, value: z, weight: 0}]}
  - {description: pass threshold, vars: {say: h}, threshold: 0.6, assert: [{type: contains, value: h}, {type: contains, value: z}]}
  - {description: fail threshold, vars: {say: i}, threshold: 0.6, assert: [{type: contains, value: i}, {type: contains, value: z, weight: 2}]}
  - {description: fail low scores, vars: {say: j}, threshold: 0.7, assert: [{type: javascript, value: "0.2"}]}
  - description: pass set
    vars: {say: k}
    assert: [{type: assert-set, threshold: 0.5, assert: [{type: contains, value: k}, {type: contains, value: z}]}]
  - description: fail set
    vars: {say: l}
    assert: [{type: assert-set, assert: [{type: contains, value: l}, {type: contains, value: z}]}]
  - {description: pass nested variable, vars: {say: "to {{who}}", who: Ana}, assert: [{type: equals, value: to Ana}]}
  - {description: pass stored, vars: {say: seed}, options: {storeOutputAs: first}}
  - {description: pass uses stored, vars: {say: "{{first}}ling"}, assert: [{type: equals, value: seedling}]}
  - {description: pass changed variables, vars: {say: v}, options: {transformVars: "({say: vars.say + '!'})"}, assert: [{type: equals, value: "v!"}]}
  - {description: pass suffix, vars: {say: s}, options: {prefix: "Now. ", suffix: "?"}, assert: [{type: equals, value: "s?"}]}
