"""One small project with an agent in each form that needs no `process`, and a spec for each."""

import json

COUNTING = """
import json
heard = []

def answer(message):
    heard.append(message)
    return f"{len(heard)}: {message}"

def app(environ, start_response):
    body = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    start_response("200 OK", [])
    return [answer(body["message"]).encode()]
"""
FILES = {
    "web.py": COUNTING,
    "cli.py": "from web import answer\nwhile True: print(answer(input('> ')))",
    "serve.py": """
from wsgiref.simple_server import make_server
from web import app
make_server("localhost", 3000, app).serve_forever()
""",
    "flow.py": """
from langgraph.graph import START, MessagesState, StateGraph
from web import answer

def reply(state): return {"messages": [("ai", answer(state["messages"][-1].content))]}

desk = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
""",
}
AGENTS = {
    "object": {"path": "flow.py", "function": "desk"},
    "app": {"path": "web.py", "url": "/chat"},
    "terminal": {"command": "python cli.py"},
    "server": {"command": "python serve.py", "url": "http://localhost:3000/chat"},
}


def write_forms(folder):
    """Write the project, and return the names of its specs. Each has one case, which passes."""
    cases = [{"turns": ["a", {"say": "b", "expect": {"equals": "2: b"}}]}]
    specs = {
        f"{name}.spec27.yaml": json.dumps({"agent": agent | {"network": "none"}, "cases": cases})
        for name, agent in AGENTS.items()
    }
    for name, text in (FILES | specs).items():
        (folder / name).write_text(text)
    return list(specs)
