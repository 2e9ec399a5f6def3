"""What `Dreamer` is made of: collecting, the schedule of updates, saving and loading."""
