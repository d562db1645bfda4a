"""What a run leaves behind, and how it is read and used again."""
