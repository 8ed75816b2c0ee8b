"""What passes between the front process and the tracer."""
