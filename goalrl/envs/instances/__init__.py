"""Making envs from what a user names, and copying them."""
