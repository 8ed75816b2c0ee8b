/* The hook's code lies between two other mappings of its own, so that the kernel joins it with no other code. */
ENTRY(hook_evaluate)
PHDRS { code PT_LOAD FLAGS(5); data PT_LOAD FLAGS(6); frames PT_GNU_EH_FRAME; }
SECTIONS {
    .text 0x10000 : { KEEP(*(.signature)) *(.text .text.*) *(.rodata .rodata.*) } :code
    .eh_frame_hdr : { *(.eh_frame_hdr) } :code :frames
    .eh_frame : { *(.eh_frame) } :code
    .unwanted : { *(.got .got.* .data .data.*) }
    .bss ALIGN(0x10000) (NOLOAD) : { hook_data = .; *(.bss .bss.*) } :data
    hook_end = ALIGN(0x10000);
    /DISCARD/ : { *(.comment .note.*) }
}
ASSERT(SIZEOF(.unwanted) == 0, "nothing relocates the hook, or gives its data any values")
