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

      # By the node on which they began. A category's counter begins at 1 too.
      - record: ft:failures:1h
        expr: |
          sum by (ft_job_id, ft_node_id, ft_category) (
            max_over_time(ft_failures_total[1h])
            - (ft_failures_total offset 1h or 0 * max_over_time(ft_failures_total[1h]))
          )

      # A collector goes on showing the last value of an agent that has ended.
      - record: ft:goodput:live
        expr: |
          max by (ft_job_id) (ft_goodput and changes(ft_goodput[10m]) > 0)

      - record: ft:restart_seconds:mean
        expr: |
          sum by (ft_job_id) (ft_cycle_duration_seconds_sum{ft_cycle_kind="restart"})
          / sum by (ft_job_id) (ft_cycle_duration_seconds_count{ft_cycle_kind="restart"})

      # The gauge grows while its agent lives.
      - alert: TrainingStalled
        expr: |
          max by (ft_job_id) (
            ft_stall_seconds > 0 unless ft_stall_seconds == ft_stall_seconds offset 5m
          )
        labels:
          severity: critical
        annotations:
          summary: "Job {{ $labels.ft_job_id }} has made no step for {{ $value | humanizeDuration }}."

      # It ends once a live agent sees progress, or an hour after the count last changed.
      - alert: TrainingRestartLoop
        expr: |
          max by (ft_job_id) (
            ft_failures_in_a_row >= 3 unless ft_failures_in_a_row == ft_failures_in_a_row offset 1h
          )
          unless on (ft_job_id) (ft_failures_in_a_row == 0 and changes(ft_goodput[3m]) > 0)
        labels:
          severity: critical
        annotations:
          summary: "Job {{ $labels.ft_job_id }} failed {{ $value }} times in a row, with no progress."

      - alert: TrainingHardwareFailure
        expr: ft:failures:1h{ft_category="hardware"} > 0
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.ft_node_id }} of job {{ $labels.ft_job_id }} had a hardware error."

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
