"""ELF files, debug files, process maps, names, DWARF and unwinding."""
