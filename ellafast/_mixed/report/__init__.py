"""Tables, effects and fits. They read, and never write."""
