# SPDX-License-Identifier: Apache-2.0
# Cases for `promtool test rules`. In each, the series of node "bad" alert and the others do not.

rule_files:
  - ../../systemd/monitoring/alerts.yml

tests:
  - name: only a GPU that is both held and unused is idle
    interval: 1m
    input_series:
      - series: gpusampd_gpu_coarse_utilization_ratio{instance="bad",gpu="0",uuid="a"}
        values: 0.02x60
      - series: gpusampd_job_gpu_info{instance="bad",uuid="a",hostname="n1",pid="7",user="alice",program="train.py"}
        values: 1x60
      - series: gpusampd_gpu_coarse_utilization_ratio{instance="free",gpu="0",uuid="b"}
        values: 0x60
      - series: gpusampd_gpu_coarse_utilization_ratio{instance="slow start",gpu="0",uuid="c"}
        values: 0x15 0.95x45
      - series: gpusampd_job_gpu_info{instance="slow start",uuid="c",pid="7"}
        values: 1x60
    alert_rule_test:
      - eval_time: 15m
        alertname: GpusampdGpuIdle
      - eval_time: 21m
        alertname: GpusampdGpuIdle
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, gpu: "0", uuid: a, hostname: n1, pid: "7", user: alice, program: train.py}
            exp_annotations:
              summary: train.py of alice holds GPU 0 of n1 and uses it 2% of the time
              description: Run `gpusampd attach 7` there to see what the host is doing.

  - name: a job starves its GPU unless it is busy, shared, barely traced or gone
    interval: 1m
    input_series:
      - {series: 'gpusampd_job_info{instance="bad",pid="7"}', values: 1x90}
      - {series: 'gpusampd_job_gpu_covered_seconds_total{instance="bad",pid="7"}', values: 0+1x90}
      - {series: 'gpusampd_job_gpu_busy_seconds_total{instance="bad",pid="7"}', values: 0+0.25x90}
      - {series: 'gpusampd_job_gpu_unexplained_seconds_total{instance="bad",pid="7"}', values: 0x90}

      - {series: 'gpusampd_job_info{instance="busy",pid="7"}', values: 1x90}
      - {series: 'gpusampd_job_blocked_seconds_total{instance="busy",pid="7"}', values: 0+59x90}
      - {series: 'gpusampd_job_gpu_covered_seconds_total{instance="busy",pid="7"}', values: 0+1x90}
      - {series: 'gpusampd_job_gpu_busy_seconds_total{instance="busy",pid="7"}', values: 0+0.97x90}
      - {series: 'gpusampd_job_gpu_unexplained_seconds_total{instance="busy",pid="7"}', values: 0x90}

      - {series: 'gpusampd_job_info{instance="shared",pid="7"}', values: 1x90}
      - {series: 'gpusampd_job_gpu_covered_seconds_total{instance="shared",pid="7"}', values: 0+1x90}
      - {series: 'gpusampd_job_gpu_busy_seconds_total{instance="shared",pid="7"}', values: 0+0.25x90}
      - {series: 'gpusampd_job_gpu_unexplained_seconds_total{instance="shared",pid="7"}', values: 0+0.5x90}

      - {series: 'gpusampd_job_info{instance="brief",pid="7"}', values: 1x90}
      - {series: 'gpusampd_job_gpu_covered_seconds_total{instance="brief",pid="7"}', values: 0+0.1x90}
      - {series: 'gpusampd_job_gpu_busy_seconds_total{instance="brief",pid="7"}', values: 0x90}
      - {series: 'gpusampd_job_gpu_unexplained_seconds_total{instance="brief",pid="7"}', values: 0x90}

      - {series: 'gpusampd_job_info{instance="gone",pid="7"}', values: 1x45}
      - {series: 'gpusampd_job_gpu_covered_seconds_total{instance="gone",pid="7"}', values: 0+1x45}
      - {series: 'gpusampd_job_gpu_busy_seconds_total{instance="gone",pid="7"}', values: 0x45}
      - {series: 'gpusampd_job_gpu_unexplained_seconds_total{instance="gone",pid="7"}', values: 0x45}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS)
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="GpusampdJobStarvesGpu",instance="bad"}', value: 1}

  - name: the service's own troubles
    interval: 1m
    input_series:
      - {series: 'up{instance="bad",job="gpusampd"}', values: 0x30}
      - {series: 'up{instance="well",job="gpusampd"}', values: 1x30}
      - {series: 'up{instance="other",job="node"}', values: 0x30}
      - {series: 'gpusampd_config_last_reload_successful{instance="bad"}', values: 0x30}
      - {series: 'gpusampd_config_last_reload_successful{instance="well"}', values: 1x30}
      - {series: 'gpusampd_history_write_failures_total{instance="bad"}', values: 0+6x30}
      - {series: 'gpusampd_history_write_failures_total{instance="well"}', values: 0 1x29}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="GpusampdDown",instance="bad"}', value: 1}
          - {labels: '{alertname="GpusampdConfigRefused",instance="bad"}', value: 1}
          - {labels: '{alertname="GpusampdHistoryFailing",instance="bad"}', value: 1}
