"""What c2sys knows about each syscall: its sets, its arguments, and how it waits."""
