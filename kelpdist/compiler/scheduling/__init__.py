"""From one rank's computation to a plan: fused loops, their order, and their buffers."""
