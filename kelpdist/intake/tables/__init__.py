"""CSV, Excel and Parquet files: finding the table in them, and turning columns into inputs."""
