"""The views of notes.py as coroutines, in an ASGI application with no framework. It keeps the notes in a file."""

import asyncio
import json
import os

FILE = os.environ.get("NOTES_DATABASE", "build/notes.txt")


async def add_note(receive):
    text = (await receive())["body"]
    with open(FILE, "ab", buffering=0) as notes:
        notes.write(text + b"\n")
        os.fsync(notes)
        return {"size": notes.tell()}


async def wait_for_change(receive):
    """A long poll, which gives up after 30 ms."""
    before = os.path.getmtime(FILE)
    for _ in range(3):
        await asyncio.sleep(0.01)
        if os.path.getmtime(FILE) != before:
            return {"changed": True}
    return {"changed": False}


VIEWS = {("POST", "/notes"): add_note, ("GET", "/changes"): wait_for_change}


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    view = VIEWS.get((scope["method"], scope["path"]))
    status, answer = (200, await view(receive)) if view else (404, {})
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": json.dumps(answer).encode() + b"\n"})
