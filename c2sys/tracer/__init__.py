"""The tracer process: its main loop, and the recorder that adds calls up."""
