"""Python functions as FUNCs. `hook/` runs in the target, and `launching.py` puts it there."""
