"""What the launchers of all methods assume of panels and threads. None of it changes a bit."""

# A multiple of every processor's panel of a packed matrix.
WIDEST_PANEL = 48
# With a few tasks each, a fast thread can relieve a slow one.
TASKS_PER_THREAD = 4
