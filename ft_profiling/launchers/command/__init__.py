"""`ft-profile exec`: any command, whose descendants that train are the workers."""
