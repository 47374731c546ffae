"""One result, rendered as a terminal table, JSON or a self-contained page."""
