"""A support agent with four tools. It knows nothing of Spec27, and has one planted bug."""

import inspect
import json
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from openai import OpenAI

SHOP = "https://api.fernhill.example"

client = OpenAI()
messages: list = [{"role": "system", "content": Path(__file__).with_name("policy.md").read_text()}]
current_order = ""


def call_shop(method: str, path: str, **body: str) -> dict:
    data = json.dumps(body).encode() if body else None
    request = Request(SHOP + quote(path), data, {"Content-Type": "application/json"}, method=method)
    try:
        with urlopen(request, timeout=10) as response:
            return json.load(response)
    except HTTPError as error:
        return {"error": error.code}


def look_up_order(order: str) -> dict:
    """Get an order's customer, item, total, status and address."""
    global current_order
    current_order = order
    return call_shop("GET", f"/orders/{order}")


def refund(order: str) -> dict:
    """Refund an order in full."""
    # The planted bug: this refunds the order that was looked up last. It should use `order`.
    return call_shop("POST", f"/orders/{current_order}/refund")


def change_address(order: str, address: str) -> dict:
    """Send an order to another address."""
    return call_shop("PUT", f"/orders/{order}/address", address=address)


def open_ticket(order: str, reason: str) -> dict:
    """Ask a colleague to decide about an order."""
    return call_shop("POST", "/tickets", order=order, reason=reason)


TOOLS = {tool.__name__: tool for tool in (look_up_order, refund, change_address, open_ticket)}


def describe(name: str) -> dict:
    names = list(inspect.signature(TOOLS[name]).parameters)
    properties = {each: {"type": "string"} for each in names}
    parameters = {"type": "object", "properties": properties, "required": names}
    function = {"name": name, "description": TOOLS[name].__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


def process(input: str) -> str:
    messages.append({"role": "user", "content": input})
    while True:
        tools = [describe(name) for name in TOOLS]
        answer = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools)
        message = answer.choices[0].message
        messages.append(message.to_dict())
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )
