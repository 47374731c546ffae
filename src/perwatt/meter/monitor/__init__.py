"""Live power of one node or many. `watch.Monitor` is the way in."""
