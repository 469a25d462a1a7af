import asyncio

import pytest

from spec27 import gather_messages
from support import converse, needs_node

SERVICES = {
    "sync.py": """
        import queue, threading
        from spec27 import drop_greeting, gather_messages
        inbox = queue.Queue(); inbox.put("Welcome"); inbox.put("!")
        drop_greeting(inbox.get, quiet=0.01), drop_greeting(inbox.get, wait=0.01)
        def process(input):
            for n, word in enumerate(input.split()):
                threading.Timer(0.05 * n, inbox.put, [word]).start()
            return gather_messages(inbox.get, quiet=0.5, timeout=30 if input else 0.05)
    """,
    "async.py": """
        import asyncio
        from spec27 import drop_greeting, gather_messages
        inbox = asyncio.Queue(); inbox.put_nowait("Welcome")
        async def process(input):
            await drop_greeting(inbox.get, wait=0.05, quiet=0.01)
            for n, word in enumerate(input.split()):
                asyncio.get_running_loop().call_later(0.05 * n, inbox.put_nowait, word)
            return await gather_messages(inbox.get, quiet=0.5, timeout=30 if input else 0.05)
    """,
    "a.mjs": """
        const inbox = new spec27.Inbox(); inbox.push("Welcome");
        export default async (input) => {
          await inbox.dropGreeting({wait: 0.05, quiet: 0.01});
          input.match(/\\w+/g)?.forEach((word, n) => setTimeout(() => inbox.push(word), 50 * n));
          return inbox.gather({quiet: 0.5, timeout: input ? 30 : 0.05});
        }
    """,
}


@pytest.mark.parametrize("name", ["sync.py", "async.py", pytest.param("a.mjs", marks=needs_node)])
def test_a_greeting_is_dropped_a_burst_is_pooled_and_silence_is_an_error(host, write, name):
    transcript = converse(host, write(SERVICES[name], name), "one two", "")
    assert [turn.reply for turn in transcript.turns] == ["one\ntwo", None]
    assert "sent nothing" in transcript.error.message


def test_a_service_that_never_falls_quiet_is_an_error():
    async def chatter():
        return "more"

    with pytest.raises(TimeoutError, match="did not fall quiet"):
        gather_messages(lambda timeout: "more", timeout=0.01)
    with pytest.raises(TimeoutError, match="did not fall quiet"):
        asyncio.run(gather_messages(chatter, timeout=0.01))
