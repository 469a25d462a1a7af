"""An order desk with a tool, on LangGraph.

Needs: pip install langgraph langchain-openai
Secret: OPENAI_API_KEY. Settings: MODEL, OPENAI_BASE_URL.
LangSmith's tracing stays off unless you pass its variables to the agent.
"""

import os

from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from spec27 import context

# Below a turn's timeout of 60 s.
TIMEOUT_SECONDS = float(os.environ.get("REQUEST_TIMEOUT", "45"))
ORDERS = {"A-17": "shipped", "B-2": "cancelled"}


@tool
def look_up_order(order: str) -> str:
    """Give the status of an order, by its number."""
    return ORDERS.get(order, "unknown")


PROMPT = SystemMessage(context.instructions or "You answer questions about orders.")
TOOLS = [look_up_order]
model = ChatOpenAI(model=os.environ["MODEL"], timeout=TIMEOUT_SECONDS).bind_tools(TOOLS)


def ask_model(state: MessagesState) -> dict:
    return {"messages": [model.invoke([PROMPT, *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node("model", ask_model)
builder.add_node("tools", ToolNode(TOOLS))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile()
