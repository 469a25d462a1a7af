"""A model that uses the tools of an MCP server.

Needs: pip install "mcp>=2" openai
Secret: OPENAI_API_KEY. Settings: MODEL, OPENAI_BASE_URL, MCP_SERVER.
MCP_SERVER is a URL, or a command such as `python server.py`. A command runs in the sandbox, so each
conversation has a server of its own.
"""

import asyncio
import json
import os
import shlex

from mcp import Client, StdioServerParameters
from openai import AsyncOpenAI

from spec27 import context, report_tool_call, report_usage

# Below a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "45"))
MODEL, SERVER = os.environ["MODEL"], os.environ["MCP_SERVER"]
MAX_MODEL_CALLS = 10  # In one turn.

model = AsyncOpenAI(timeout=TIMEOUT_SECONDS)
history = [{"role": "system", "content": context.instructions or "You answer with your tools."}]
connection = None  # The task that holds the connection, and the future of its client.


async def process(input: str) -> str:
    server = await connect()
    tools = await list_tools(server)
    messages = [*history, {"role": "user", "content": input}]
    for _ in range(MAX_MODEL_CALLS):
        answer = await model.chat.completions.create(model=MODEL, messages=messages, tools=tools)
        if answer.usage:
            report_usage(answer.usage.prompt_tokens, answer.usage.completion_tokens)
        message = answer.choices[0].message
        messages.append(
            message.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True)
        )
        if not message.tool_calls:
            history[:] = messages  # A turn that fails leaves the history unchanged.
            return message.content or message.refusal or ""
        for call in message.tool_calls:
            result = await call_tool(server, call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise RuntimeError(f"The model was still calling tools after {MAX_MODEL_CALLS} answers.")


async def connect() -> Client:
    """Return the conversation's one connection, so that the server's state lasts between turns."""
    global connection
    if connection is None or connection[0].done():
        ready = asyncio.get_running_loop().create_future()
        connection = asyncio.create_task(hold_connection(ready)), ready
    task, ready = connection
    await asyncio.wait([task, ready], return_when=asyncio.FIRST_COMPLETED)
    if task.done():
        error = task.exception()
        while getattr(error, "exceptions", None):  # The client wraps its error in groups.
            error = error.exceptions[0]
        raise RuntimeError(f"Cannot connect to the MCP server {SERVER}: {error!r}") from error
    return ready.result()


async def hold_connection(ready: asyncio.Future) -> None:
    """Open the connection and keep it open.

    The client must be opened and closed in one task, so this task outlives each turn.
    """
    server = SERVER
    if not SERVER.startswith(("http://", "https://")):
        command, *arguments = shlex.split(SERVER)
        server = StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
    async with Client(server, read_timeout_seconds=TIMEOUT_SECONDS) as client:
        ready.set_result(client)
        await asyncio.Event().wait()


async def list_tools(server: Client) -> list[dict]:
    page = await server.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await server.list_tools(cursor=page.next_cursor)
        tools += page.tools
    described = [
        {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}
        for tool in tools
    ]
    return [{"type": "function", "function": function} for function in described]


async def call_tool(server: Client, name: str, arguments: str) -> str:
    """Call a tool and return its text. A tool's error is returned too, for the model to handle."""
    values = json.loads(arguments or "{}")
    result = await server.call_tool(name, values)
    text = "\n".join(part.text for part in result.content if part.type == "text")
    report_tool_call(name, values, text)
    return text
