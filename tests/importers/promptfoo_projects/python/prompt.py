SYSTEM = "You repeat what you are told."


def build(context):
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": f"Say: {context['vars']['say']}"}]
