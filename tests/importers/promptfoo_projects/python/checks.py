def get_assert(output, context):
    print("This line does not disturb the result.")
    return {"pass": output == context["vars"]["want"], "score": 0.5, "reason": "compared"}


def is_long(output, context):
    return len(output) >= context["config"]["least"]


def exclaim(output, context):
    return output + "!"


def get_var(name, prompt, variables):
    return {"output": f"made {name}"}
