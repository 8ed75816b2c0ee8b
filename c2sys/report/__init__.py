"""Tallies, histograms, merging, budgets and comparison. Nothing here traces."""
