"""Jobs' logs, as a source.

Each file is read once, as a stream:

    lines, scanner, parser    take off prefixes, choose the lines worth reading, and hand them on
    dialects/                 a table of patterns for each launcher, scheduler and library
    trainers, trainer_lines   a table of patterns for each trainer, and what they mean
    progress, training        sort steps into trainings, one for each start of the workers
    tracebacks, held_errors   put workers' errors together, and hold them until they prove fatal
    log, run                  what the dialects tell: a file is a row of runs of workers
    agents, agent             torchelastic's launchers, which tell more than the others

Once all files are read:

    untimed, dates            give every line a time
    crashes                   place stderr's errors by the progress in stdout
    folders, twins, launches  join runs and agents into launches, and requeues into one job
    chains                    join launches that resumed each other into one job
    placement, blame          match errors with nodes, and with the workers that died
    without_agents, endings   do so under other launchers, and add the scheduler's word
    histories, names, caveats make a `NodeHistory` for each node
    steps                     give its attempts their steps and saves
"""
