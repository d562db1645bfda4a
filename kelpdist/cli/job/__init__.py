"""From flags and a config file to a training job: its data, its model and its settings."""
