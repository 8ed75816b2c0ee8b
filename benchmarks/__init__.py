"""Benchmarks: python -m benchmarks [GROUP...]"""
