"""A small Flask application that keeps notes in SQLite. Each request opens the database anew."""

import os
import sqlite3
import time
from contextlib import closing

from flask import Flask, request

app = Flask(__name__)
DATABASE = os.environ.get("NOTES_DATABASE", "build/notes.db")


def store(text):
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute("create table if not exists notes (text)")
        return database.execute("insert into notes values (?)", (text,)).lastrowid


@app.post("/notes")
def add_note():
    return {"number": store(request.get_data(as_text=True))}


@app.get("/changes")
def wait_for_change():
    """A long poll, which gives up after 30 ms."""
    before = os.path.getmtime(DATABASE)
    for _ in range(3):
        time.sleep(0.01)
        if os.path.getmtime(DATABASE) != before:
            return {"changed": True}
    return {"changed": False}
