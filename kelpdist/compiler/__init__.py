"""From a graph to the plan of one step: bind, simplify, place, fuse, schedule."""
