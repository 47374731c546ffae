"""The CUDA target. Nothing here is imported until a run asks for a card."""
