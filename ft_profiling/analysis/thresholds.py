"""The thresholds that decide a verdict, each with its reason.

Those of the statistics on steps stand beside their formulas, in `slow/`, `pace.py` and `drops.py`,
and those for a failure that comes again in `advice/repetition.py`.
"""

CLOCKS_DIFFER_S = 2.0  # nodes leave a rendezvous within a second, so less cannot be measured

# Who failed first
DEATH_SEEN_LATE_S = 0.05  # a victim can raise before a death is noted
SLOW_DEATH_S = 1.0  # a large process closes its sockets well before it is gone
TOO_LATE_S = 1.0  # what strikes an agent so long after the first trouble did not cause it
SLOW_TO_LEAVE_S = 30.0  # a rank that fails can take so long, so exits give no order
RENDEZVOUS_CLOSES_S = 3.0  # after a node has given up, which then ends the others
SAME_SIGNAL_S = 1.0  # a scheduler signals agent and workers at once; either may show it
ALL_SIGNALLED_S = 2.0  # in which a scheduler's signal reaches every node
ECHO_S = 5.0  # without steps, a failure so soon after another node's restart is its effect

# Lost nodes
SILENT_S = 2.0  # another node wrote so much later, which is four pulses
PULSE_GAP_S = 1.0  # a node may have lived so long after its last pulse
OUTLIVED_S = 5.0  # others trained on for so long, so its workers outlived their agent
NEARLY_FULL = 0.9  # of the memory limit; the last reading is up to half a second old

# The machine
FAULT_BEFORE_S = 60.0  # a device's fault may take so long to bring a rank down
FAULT_AFTER_S = 5.0  # the driver may log it only as the workers end
OOM_KILL_WITHIN_S = 10.0  # of a death; a large process takes seconds to be freed

# Hangs
SHORTEST_HANG_S = 5.0  # where a rank is seen to wait; healthy ranks wait for less
SHORTEST_UNPROVEN_HANG_S = 10.0  # where none is
STEPS_MISSED = 5  # or a job with long steps would seem to hang in each
LONGER_THAN_USUAL = 1.25  # than the longest earlier save or evaluation, which vary
TRAINED_ON_S = 2.0  # beyond three steps: so the others did not need the suspect
SHORTEST_STALL_S = 2.0  # before a timeout; the agent looks at no shorter pause
AT_ONCE_S = 1.0  # in which whatever ends a hang strikes all ranks
SHORTEST_TIMEOUT_S = 60.0  # torch waits as long for dumps before it aborts
STEPPED_ON_S = 1.0  # ranks that need each other end a step closer together
BUSY_SHARE = 0.1  # of a core; a rank that polls for a file or a peer uses less

# Progress
SAME_KIND_OF_FILE = 0.9  # by size: the best weights alone are no checkpoint to resume from
SKIPPED_STEPS = 10  # in a row; a gradient scaler skips a few while it finds its scale
LOOP_FAILURES = 3  # in a row; two may be bad luck
LASTING_ATTEMPT_S = 600.0  # a job that fails at its start does so sooner
RANKS_APART_STEPS = 1  # a rank that does not fail may get so much further than one that does
LONGEST_INITIALIZATION_S = 3600.0  # a worker without torch that ran for longer trained unseen
STARVED_SHARE = 0.15  # of the time, waiting for a CPU; a busy host causes less
