"""A Flask application whose views wait for nothing, since a wait would hide what tracing costs."""

import os

from flask import Flask, request

app = Flask(__name__)
ITEMS = [{"number": number, "name": f"item {number}", "price": 100 + number} for number in range(20)]


@app.get("/health")
def health():
    return {"changed": os.path.getmtime(__file__)}


@app.get("/items")
def search():
    return [item for item in ITEMS if request.args["name"] in item["name"]]


@app.get("/items/<int:number>")
def show(number):
    return ITEMS[number]
