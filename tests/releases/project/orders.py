"""The clerk's backend. Its receipts do not compress, so enough of them make a large state."""

import hashlib
import json

data = {}


def setup(given):
    receipts = [hashlib.sha256(bytes([n])).hexdigest() for n in range(given.get("receipts", 0))]
    data.update(orders={"A-17": "paid"}, receipts=receipts)


def state():
    return data


def app(environ, start_response):
    body = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    data["orders"][body["order"]] = "refunded"
    start_response("200 OK", [("Content-Type", "application/json")])
    return [b'{"refunded": true}']
