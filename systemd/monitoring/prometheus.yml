# SPDX-License-Identifier: Apache-2.0
# Prometheus scrapes each node's gpusampd. Merge this into your prometheus.yml.

rule_files:
  - alerts.yml

scrape_configs:
  # The rule GpusampdDown and the dashboard look for this name.
  - job_name: gpusampd
    scrape_interval: 15s
    authorization:
      # A copy of /var/lib/gpusampd/token that Prometheus can read, beside this file.
      credentials_file: gpusampd.token
    # For other nodes, name their TLS proxies and set "scheme: https".
    static_configs:
      - targets: ["127.0.0.1:9747"]
