"""What runs in the tracer process."""
