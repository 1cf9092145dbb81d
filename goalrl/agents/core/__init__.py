"""What the algorithms share: their bases, settings and batches."""
