export default ({ vars }) => `system: Be brief.\nuser: Hi\nassistant: Hello\nuser: Now.\n\n  Say: ${vars.say}`;
