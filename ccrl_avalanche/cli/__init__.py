"""The command line. It parses and prints, nothing else."""
