"""The live view of --top."""
