"""``Model`` and its one training loop, which the train command uses too."""
