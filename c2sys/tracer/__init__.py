"""The tracer process: its main loop, and the recorder that hands records to the analyses."""
