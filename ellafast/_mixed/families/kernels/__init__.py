"""A task's likelihood as a quadratic: from its moments, from its rows under any link, or from a stand-in."""
