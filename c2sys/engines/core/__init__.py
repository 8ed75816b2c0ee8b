"""The C that counts calls for the bpf and inline engines, and the Python that prepares and reads its tables."""
