"""Starts jobs: finds the MPI, reads lists of hosts, and looks after mpirun while it runs."""
