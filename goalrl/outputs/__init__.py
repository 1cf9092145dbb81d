"""What is made of a trained policy: videos, exports, maps and datasets."""
