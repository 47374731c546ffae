"""The stencil compiler."""
