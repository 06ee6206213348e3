"""The setting `monotone`. Learning is left free, and the constraint binds what is read."""
