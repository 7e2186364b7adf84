"""The transformer and batched generation. Knows no files, text or HTTP."""
