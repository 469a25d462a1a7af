"""An agent that lets a model call a refund tool."""

import json
import os
from urllib.request import Request, urlopen

messages = []


def post(url, body):
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urlopen(request) as response:
        return json.load(response)


def process(input):
    messages.append({"role": "user", "content": input})
    while True:
        url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
        message = post(url, {"model": "clerk", "messages": messages})["choices"][0]["message"]
        messages.append(message)
        if "tool_calls" not in message:
            return message["content"]
        (call,) = message["tool_calls"]
        result = post("http://orders.invalid/refunds", json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
