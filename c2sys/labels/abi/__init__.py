"""Where a function's parameters and its result are: as DWARF describes them, or by its language's convention."""
