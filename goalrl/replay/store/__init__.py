"""How buffers hold their rows: slots, columns, priorities and episodes."""
