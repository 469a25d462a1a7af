"""The services that starters talk to. Each says how many messages its conversation has had."""

import asyncio
import socket
import threading
from collections import Counter
from contextlib import contextmanager, suppress

from model_server import Raw
from support import eventually


def opendialog(server):
    heard = Counter()

    def script(request):
        headers, user, content = server.headers[-1], request["user_id"], request["content"]
        assert headers["OPENDIALOG-USER-ID"] == user == request["author"]
        assert headers["OPENDIALOG-SCENARIO-ID"] == content["user"]["custom"]["selected_scenario"]
        if content["type"] == "trigger":
            return Raw(
                {"data": {"text": "Welcome"}}, headers={"Set-Cookie": f"token={user}; Path=/"}
            )
        assert headers["Cookie"] == f"token={user}"
        heard[user] += 1
        messages = [{"data": {"text": "heard"}}, False, {"data": {"text": None}}]
        messages.append({"data": {"text": str(heard[user])}})
        return Raw({"messages": messages} if heard[user] % 2 else messages)

    return script


def rasa(_):
    heard = Counter()

    def script(request):
        heard[request["sender"]] += 1
        return Raw([{"text": "heard"}, {"text": str(heard[request["sender"]])}])

    return script


def chat_completions(_):
    return lambda request: f"heard\n{len(request['messages']) // 2}"


@contextmanager
def websocket_service():
    from websockets.exceptions import ConnectionClosed
    from websockets.sync.server import serve

    def converse(connection):
        with suppress(ConnectionClosed):
            connection.send("Welcome")
            for number, message in enumerate(connection, 1):
                if message == "drop":
                    return
                for part in [] if message == "stall" else ["heard", str(number)]:
                    connection.send(part)

    with serve(converse, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


@contextmanager
def a2a_service():
    """The real SDK's server. Its agent asks one question, then completes the task.

    Some first messages ask for something else: an error, a task in a given state, or a draft.
    """
    import uvicorn
    from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
    from a2a.types import AgentCard, AgentInterface
    from starlette.applications import Starlette

    heard = Counter()

    class Booking(AgentExecutor):
        async def execute(self, context, queue):
            if (said := context.get_user_input()) == "raise":
                raise ValueError("out of order")
            await asyncio.sleep(1.5 if said == "stall" else 0)
            task = context.current_task or new_task_from_user_message(context.message)
            heard[task.context_id] += 1
            updater = TaskUpdater(queue, task.id, task.context_id)
            if said in ("failed", "cancel", "reject"):
                await queue.enqueue_event(task)
                await getattr(updater, said)(updater.new_agent_message([new_text_part("No.")]))
            elif said.startswith("draft"):
                if not context.current_task:
                    await queue.enqueue_event(task)
                for number, chunk in enumerate(said.split("|")):
                    is_appended = number > 0 or said.startswith("drafts")
                    await updater.add_artifact([new_text_part(chunk)], "d", append=is_appended)
                await updater.requires_input()
            elif said == "wait":
                await updater.requires_input()
            elif said == "tenant":
                await queue.enqueue_event(new_text_message(context.tenant))
            elif context.current_task:
                await updater.add_artifact([new_text_part(f"Booked for {said}")])
                await updater.complete()
            else:
                await queue.enqueue_event(task)
                question = new_text_part(f"When? ({heard[task.context_id]})")
                await updater.requires_input(updater.new_agent_message([question]))

        async def cancel(self, context, queue):
            pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        way = AgentInterface(url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
        way.tenant = "shop"
        card = AgentCard(name="Booking", supported_interfaces=[way])
        handler = DefaultRequestHandler(Booking(), InMemoryTaskStore(), card)
        app = Starlette(
            routes=create_agent_card_routes(card) + create_jsonrpc_routes(handler, "/rpc")
        )
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            eventually(lambda: server.started)
            yield url
        finally:
            server.should_exit = True
            thread.join()
