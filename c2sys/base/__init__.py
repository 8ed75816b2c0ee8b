"""Text, durations and machine words, which every other package uses."""
