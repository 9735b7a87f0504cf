"""Requests as text, for what the SDK's client would respell."""

import json

NUMBERS = {"total": "19.90", "serial": "9007199254740993"}


def request(method, params, **identity):
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **identity})


_CLIENT = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
HELLO = request("initialize", {"protocolVersion": "2025-03-26", **_CLIENT}, id=1)
READY = request("notifications/initialized", {})


def storing_numbers(entity_type):
    arguments = {"entities": [{"type": entity_type, "key": "k", "fields": NUMBERS}]}
    text = request("tools/call", {"name": "store", "arguments": arguments}, id=2)
    for number in NUMBERS.values():
        text = text.replace(f'"{number}"', number)
    return text
