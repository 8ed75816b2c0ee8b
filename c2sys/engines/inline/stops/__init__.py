"""What the tracer does on the rare occasions when a thread stops."""
