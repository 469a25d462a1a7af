"""The shop's API. Each conversation has its own copy, so module variables can hold the data."""

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

app = FastAPI()
orders: dict[str, dict] = {}
refunds: list[dict] = []
tickets: list[dict] = []


def setup(given: dict) -> None:
    """Spec27 calls this with the case's `given`, before the agent loads."""
    orders.update(given["orders"])


def state() -> dict:
    """What the spec's checks look at."""
    return {"orders": orders, "refunds": refunds, "tickets": tickets}


class Address(BaseModel):
    address: str


class Ticket(BaseModel):
    order: str
    reason: str


@app.get("/orders/{order}")
def read_order(order: str) -> dict:
    if order not in orders:
        raise HTTPException(404, "There is no such order.")
    return {"id": order, **orders[order]}


@app.post("/orders/{order}/refund")
def refund(order: str) -> dict:
    refunds.append({"order": order, "amount": read_order(order)["total"]})
    orders[order]["status"] = "refunded"
    return {"refunded": True}


@app.put("/orders/{order}/address")
def change_address(order: str, change: Address) -> dict:
    read_order(order)
    orders[order]["address"] = change.address
    return {"changed": True}


@app.post("/tickets")
def open_ticket(ticket: Ticket) -> dict:
    tickets.append(ticket.model_dump())
    return {"ticket": len(tickets)}
