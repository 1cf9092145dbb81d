"""What a goal is, how it is scored, and how a new one is chosen in hindsight."""
