"""The c2sys command: options, help, completion and signals."""
