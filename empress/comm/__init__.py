"""MPI: messages with deadlines, and the little that ranks share."""
