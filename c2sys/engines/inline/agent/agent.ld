/* The agent's private mapping: its code and the directory that only the tracer writes, then what a fork wipes. */
ENTRY(agent_entry)
SECTIONS {
    .text 0 : { KEEP(*(.signature)) *(.text.entry) *(.text .text.*) *(.rodata .rodata.*) }
    .directory ALIGN(0x10000) (NOLOAD) : { *(.bss.directory) }
    .control ALIGN(0x10000) (NOLOAD) : { *(.bss.control) . = ALIGN(0x10000); *(.bss.spares) *(.bss.workspaces) }
    agent_size = ALIGN(0x10000);
    /DISCARD/ : { *(.comment .note.*) }
}
ASSERT(ADDR(.directory) <= 0x20000, "the code has outgrown its room")
