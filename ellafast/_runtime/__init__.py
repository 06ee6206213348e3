"""What every layer needs from the machine: errors, memory and threads."""
