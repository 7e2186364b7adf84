"""Batches requests into steps and runs them."""
