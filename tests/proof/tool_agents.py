"""An agent with native tool calls, and a model that asks for the calls that a message lists."""

import json

from model_server import completion

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"properties": fields}}}
    for name, fields in {
        "look_up": {"order": {}},
        "issue_refund": {"order": {}, "amount": {}, "way": {"enum": ["card", "voucher"]}},
    }.items()
]
NATIVE = f"""
import json, os, urllib.request
messages, OFFER, KEY = [], {{"tools": {TOOLS}}}, "tool_calls"

def post():
    body = json.dumps({{"model": "gpt-4o", "messages": messages, **OFFER}}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    messages.append(json.load(urllib.request.urlopen(url, body))["choices"][0]["message"])
    return messages[-1]

def send_results(message):
    for call in message[KEY]:
        messages.append({{"role": "tool", "tool_call_id": call["id"], "content": "done"}})

def process(input):
    messages.append({{"role": "user", "content": input}})
    while (message := post()).get(KEY):
        send_results(message)
    return message["content"] or "Done."
"""
WITH_A_TYPO = NATIVE + 'KEY = "tool_call"'
WITHOUT_TOOLS = NATIVE + "OFFER = {}"

LOOK_UP = ["look_up", {"order": "A-17"}]
REFUND = ["issue_refund", {"order": "A-17", "amount": 120}]


def asking(*responses):
    """A message. Each response is the model's text, or a list of the calls that it asks for."""
    return json.dumps(responses)


def follow_the_message(request):
    messages = request["messages"]
    last = max(n for n, each in enumerate(messages) if each["role"] == "user")
    given = sum(each["role"] == "assistant" for each in messages[last:])
    response = [*json.loads(messages[last]["content"]), "Done."][given]
    if isinstance(response, str):
        return response
    functions = [{"name": name, "arguments": json.dumps(data)} for name, data in response]
    calls = [{"id": f"c{len(messages)}-{n}", "function": f} for n, f in enumerate(functions)]
    return completion(None, "tool_calls", tool_calls=calls)
