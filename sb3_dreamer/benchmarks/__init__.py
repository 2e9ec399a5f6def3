"""What `sb3-dreamer bench` measures."""
