"""Where tasks are kept, in memory and in a file."""
