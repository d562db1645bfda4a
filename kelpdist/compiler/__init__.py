"""From a graph and the shapes of its feeds to one rank's plan. Start reading at ``pipeline``."""
