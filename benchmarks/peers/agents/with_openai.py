import json

from openai import OpenAI

client = OpenAI()
history = []
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": ORDER}}]


def look_up(order: str) -> str:
    return f"{order} has shipped"


def process(input):
    history.append({"role": "user", "content": input})
    while True:
        answer = client.chat.completions.create(model="gpt-4o", messages=history, tools=TOOLS)
        message = answer.choices[0].message
        history.append(message.model_dump(exclude_none=True))
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = look_up(**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
