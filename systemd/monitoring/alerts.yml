# SPDX-License-Identifier: Apache-2.0
# Prometheus rules for gpusampd. The thresholds are starting points.
# None looks at blocked time: a well-tuned job waits for its GPU most of the time.

groups:
  - name: gpusampd-jobs
    rules:
      # From NVML, so it needs no injection. A GPU with no job on it is free, not idle.
      - alert: GpusampdGpuIdle
        expr: >-
          gpusampd_job_gpu_info * on (instance, uuid) group_left (gpu)
          (avg_over_time(gpusampd_gpu_coarse_utilization_ratio[10m]) < 0.1)
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.program }} of {{ $labels.user }} holds GPU {{ $labels.gpu }} of
            {{ $labels.hostname }} and uses it {{ $value | humanizePercentage }} of the time
          description: Run `gpusampd attach {{ $labels.pid }}` there to see what the host is doing.

      # From full windows. Unexplained time is not held against a job, as the GPU may be shared,
      # and a job with several GPUs is judged by its busiest.
      - alert: GpusampdJobStarvesGpu
        expr: >-
          min without (gpu, uuid) (
            1 - (increase(gpusampd_job_gpu_busy_seconds_total[1h])
                 + increase(gpusampd_job_gpu_unexplained_seconds_total[1h]))
                / (increase(gpusampd_job_gpu_covered_seconds_total[1h]) > 10)
          ) > 0.5
          and on (instance, pid) gpusampd_job_info
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            The GPU waits for {{ $labels.program }} of {{ $labels.user }} on {{ $labels.hostname }}
            {{ $value | humanizePercentage }} of the time
          description: The dashboard's table of idle time names the lines.

  - name: gpusampd-service
    rules:
      - alert: GpusampdDown
        expr: up{job="gpusampd"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: gpusampd on {{ $labels.instance }} cannot be scraped
          description: It has stopped, or the token is wrong. See `systemctl status gpusampd`.

      - alert: GpusampdConfigRefused
        expr: gpusampd_config_last_reload_successful == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: gpusampd on {{ $labels.hostname }} refused its new settings
          description: It would not start again with them. `journalctl -u gpusampd` names the line.

      - alert: GpusampdHistoryFailing
        expr: increase(gpusampd_history_write_failures_total[10m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: gpusampd on {{ $labels.hostname }} cannot write its history
          description: The disk of its state folder may be full.
