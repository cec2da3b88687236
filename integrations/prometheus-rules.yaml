groups:
  - name: ft_profiling
    rules:
      # Each agent has a counter of its own, and one that follows a requeue begins at 1.
      # increase() would miss that restart.
      - record: ft:restarts:1h
        expr: |
          sum by (ft_job_id) (
            max_over_time(ft_restarts_total[1h])
            - (ft_restarts_total offset 1h or 0 * max_over_time(ft_restarts_total[1h]))
          )

      # A collector goes on showing the last value of an agent that has ended.
      - record: ft:goodput:live
        expr: |
          max by (ft_job_id) (ft_goodput and changes(ft_goodput[10m]) > 0)

      - record: ft:restart_seconds:mean
        expr: |
          sum by (ft_job_id) (ft_cycle_duration_seconds_sum{ft_cycle_kind="restart"})
          / sum by (ft_job_id) (ft_cycle_duration_seconds_count{ft_cycle_kind="restart"})

      - alert: TrainingRestartsOften
        expr: ft:restarts:1h >= 3
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.ft_job_id }} restarted {{ $value }} times in an hour."

      - alert: TrainingRestartsSlowly
        expr: ft:restart_seconds:mean > 600 and ft:restarts:1h > 0
        labels:
          severity: info
        annotations:
          summary: "A restart of job {{ $labels.ft_job_id }} takes {{ $value | humanizeDuration }}."

      - alert: TrainingGoodputLow
        expr: ft:goodput:live < 0.8
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.ft_job_id }} has a goodput of {{ $value | humanizePercentage }}."
