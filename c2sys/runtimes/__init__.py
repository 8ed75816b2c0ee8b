"""A file for each way in which a program leaves a frame or changes its stack."""
