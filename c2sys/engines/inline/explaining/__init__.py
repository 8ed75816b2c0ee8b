"""Stacks, files and arguments from inside the target: the C that notes them, and the Python that reads them."""
