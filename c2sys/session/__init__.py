"""The front process: it starts the tracer and the command, and does all the writing."""
