"""Agents that build a real client and call a loopback server: from open to the first reply."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio

from measure import compare, faster, write_agent
from spec27_host import Agent, Host

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from model_server import ModelServer

AGENTS = {
    "openai": """
from openai import OpenAI
client = OpenAI()
def process(input):
    messages = [{"role": "user", "content": input}]
    return client.chat.completions.create(model="m", messages=messages).choices[0].message.content
""",
    "pydantic-ai": """
from pydantic_ai import Agent
bot = Agent("openai-chat:m")
async def process(input):
    return (await bot.run(input)).output
""",
    "langchain-openai": """
from langchain_openai import ChatOpenAI
llm = ChatOpenAI(model="m")
def process(input):
    return llm.invoke(input).content
""",
}
FIRST_TURN = """
reply = process("hi")
print(reply if isinstance(reply, str) else __import__("asyncio").run(reply), flush=True)
"""


async def measure(host: Host, path: Path, env: dict[str, str]) -> tuple[float, float]:
    agent = Agent(path, python=sys.executable, env=env)

    async def ours() -> float:
        started = time.perf_counter()
        async with host.conversation(agent) as chat:
            assert (await chat.send("hi")).reply == "heard 1"
            return time.perf_counter() - started

    async def theirs() -> float:
        command, started = (
            [sys.executable, "-c", path.read_text() + FIRST_TURN],
            time.perf_counter(),
        )
        with subprocess.Popen(
            command, env=agent._env, stdout=subprocess.PIPE, text=True
        ) as process:
            assert process.stdout.readline() == "heard 1\n"
            return time.perf_counter() - started

    return await compare(ours, theirs, (5, 1), blocks=5)


async def main(folder: Path) -> None:
    with ModelServer() as model:
        for name in sys.argv[1:] or AGENTS:
            async with Host() as host:
                times = await measure(host, write_agent(folder / name, AGENTS[name]), model.env)
            faster(f"first reply with {name} / new interpreter", times, 15)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        anyio.run(main, Path(temporary))
