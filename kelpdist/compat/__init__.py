"""Other frameworks' names for what kelpdist does."""
