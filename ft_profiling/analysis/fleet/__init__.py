"""From the analyses of many jobs to their totals, their costliest causes and suspect hosts."""
