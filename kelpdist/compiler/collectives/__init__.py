"""Makes a plan's all-reduces cheaper: through shared memory, and by starting them early."""
