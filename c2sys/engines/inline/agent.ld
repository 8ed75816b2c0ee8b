/* The agent's private mapping: its code and the tables that only the tracer writes, then what a fork wipes. */
ENTRY(agent_entry)
SECTIONS {
    .text 0 : { KEEP(*(.signature)) *(.text.entry) *(.text .text.*) *(.rodata .rodata.*) }
    .tables ALIGN(0x10000) (NOLOAD) : { *(.bss.tables) }
    .control ALIGN(0x10000) (NOLOAD) : { *(.bss.control) . = ALIGN(0x1000); *(.bss.contexts) }
    agent_size = ALIGN(0x10000);
    /DISCARD/ : { *(.comment .note.*) }
}
ASSERT(ADDR(.tables) == 0x10000, "the code has outgrown its room")
