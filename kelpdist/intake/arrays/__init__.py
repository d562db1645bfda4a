"""NPY, NPZ and IDX files. Rows stay as they are stored, and are scaled a batch at a time."""
