"""Files of arrays. Rows stay as they are stored, and are scaled a batch at a time."""
