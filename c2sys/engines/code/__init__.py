"""Reading and changing a target's machine code, for every engine."""
