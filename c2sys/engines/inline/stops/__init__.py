"""The slow path: what the tracer does on the rare occasions when a thread stops."""
