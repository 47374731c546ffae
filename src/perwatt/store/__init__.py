"""What perwatt keeps on disk."""
