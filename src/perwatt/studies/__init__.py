"""What needs several layers at once."""
