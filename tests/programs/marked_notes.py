"""The applications of examples/, unchanged, but with each view also at /marked/PATH, where it leaves marks for strace.

A mark says whose the thread's next syscalls are. A reply says which process served it, and how busy that was.
"""

import itertools
import os
import sys
import types
from functools import partial

import async_notes
import notes

serials = itertools.count()
in_flight = set()


def mark(owner):
    os.access(f"mark:{owner}", os.F_OK)


def new_call(view):
    return f"{view.__name__}:{os.getpid()}:{next(serials)}"


def mark_switch(event, pair):
    mark(getattr(pair[1], "call", ""))


def marked(view):
    call, task = new_call(view), types.SimpleNamespace()
    if greenlet := sys.modules.get("greenlet"):
        greenlet.settrace(mark_switch)
        task = greenlet.getcurrent()
    task.call = call
    mark(call)
    answer = view()
    mark("")
    task.call = ""
    return answer


@types.coroutine
def marked_by_step(view, receive):
    call, coroutine = new_call(view), view(receive)
    while True:
        mark(call)
        try:
            awaited = coroutine.send(None)
        except StopIteration as end:
            return end.value
        finally:
            mark("")
        yield awaited


def headers():
    return [("Worker", str(os.getpid())), ("In-Flight", str(len(in_flight)))]


def wsgi(environment, start_response):
    in_flight.add(id(environment))
    try:
        return notes.app(environment, lambda status, own: start_response(status, own + headers()))
    finally:
        in_flight.remove(id(environment))


async def asgi(scope, receive, send):
    async def send_with_headers(message):
        await send(message | {"headers": [(name.encode(), value.encode()) for name, value in headers()]})

    in_flight.add(id(scope))
    await async_notes.app(scope, receive, send_with_headers)
    in_flight.remove(id(scope))


for rule in list(notes.app.url_map.iter_rules()):
    view = partial(marked, notes.app.view_functions[rule.endpoint])
    notes.app.add_url_rule(f"/marked{rule}", f"marked_{rule.endpoint}", view, methods=rule.methods)
for (method, path), view in list(async_notes.VIEWS.items()):
    async_notes.VIEWS[method, f"/marked{path}"] = partial(marked_by_step, view)
