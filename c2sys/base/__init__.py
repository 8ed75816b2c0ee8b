"""Text, durations, machine words, threads and the debug log, which every other package uses."""
