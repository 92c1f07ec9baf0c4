import json


def call_api(prompt, options, context):
    system, user = json.loads(prompt)
    return {"output": {"system": system["content"], options["config"]["field"]: user["content"]}, "cost": 0}
