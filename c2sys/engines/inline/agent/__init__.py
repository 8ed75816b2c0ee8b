"""The C that runs in the target, and the Python that maps it there and reads its counts."""
