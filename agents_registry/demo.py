"""A shop's order desk that needs no key. It shows state that lasts from turn to turn.

spec27 try demo.py -m "Hello" -m "My order is A-17" -m "Which order did I mention?"
"""

import re

orders: list[str] = []  # Empty at the start of every conversation.


def process(input: str) -> str:
    if mentioned := re.findall(r"\b[A-Z]-\d+\b", input.upper()):
        print("noting", *mentioned)
        orders.extend(order for order in mentioned if order not in orders)
        return f"Thank you. I have noted order {mentioned[-1]}."
    if not orders:
        return "Hello! What is your order number? It looks like A-17."
    if "refund" in input.lower():
        return f"I have refunded order {orders[-1]}."
    return f"You mentioned order {' and '.join(orders)}. Would you like a refund?"
