"""A WebSocket service that greets first and answers in bursts of text messages.

Secret: CHAT_TOKEN, if the service wants one. Setting: CHAT_URL. Needs: pip install websockets
Tested against a stand-in. Change `process` if your service wraps its text in JSON.
"""

import asyncio
import os

from websockets.asyncio.client import ClientConnection, connect

from spec27 import drop_greeting, gather_messages

URL = os.environ["CHAT_URL"]
TOKEN = os.environ.get("CHAT_TOKEN")
# Below a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "20"))
QUIET_SECONDS = float(os.environ.get("QUIET_SECONDS", "0.5"))  # Longer than any gap within a burst.

session: ClientConnection | None = None


async def process(input: str) -> list[str]:
    global session
    # Do not reconnect if the connection drops: that would start another conversation.
    session = session or await open_session()
    await session.send(input)
    return await gather_messages(session.recv, quiet=QUIET_SECONDS, timeout=TIMEOUT_SECONDS)


async def open_session(tries: int = 3) -> ClientConnection:
    headers = {"Authorization": f"Bearer {TOKEN}"} if TOKEN else {}
    try:
        connection = await connect(URL, additional_headers=headers, open_timeout=TIMEOUT_SECONDS)
    except ConnectionError:
        if tries == 1:
            raise
        await asyncio.sleep(1)
        return await open_session(tries - 1)
    await drop_greeting(connection.recv, quiet=QUIET_SECONDS, timeout=TIMEOUT_SECONDS)
    return connection
