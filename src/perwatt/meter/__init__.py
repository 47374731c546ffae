"""Energy, from sensors or estimates."""
