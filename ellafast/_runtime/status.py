"""What a kernel reports. The facade turns all but OK into errors."""

OK = 0
NOT_FINITE = 1  # in the input, or by overflow
NO_UNIQUE_FIT = 2
SUMMARY_ONLY = 3  # rows for a task that was given as a summary
NOT_SEMIDEFINITE = 4
NOT_CONVERGED = 5
NOT_A_LABEL = 6
