"""Deciding which instructions become jumps to the agent, and writing those while threads run."""
