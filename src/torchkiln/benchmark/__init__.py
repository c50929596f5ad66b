"""What `bench` measures. docs/speed.md has the method."""
