# SPDX-License-Identifier: Apache-2.0
# Parca scrapes each node's profile: parca --config-path parca.yaml

object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data

scrape_configs:
  - job_name: gpusampd
    scrape_interval: 15s
    authorization:
      # A copy of /var/lib/gpusampd/token that Parca can read, beside this file.
      credentials_file: gpusampd.token
    params:
      # Puts each line's number into its name, so that a flame graph tells lines apart.
      lines: ["1"]
    # For other nodes, name their TLS proxies and set "scheme: https".
    static_configs:
      - targets: ["127.0.0.1:9747"]
    profiling_config:
      pprof_config:
        # This one profile holds every measure: blocked, device, cpu and the rest.
        process_cpu: {enabled: true, delta: true, path: /debug/pprof/profile}
        memory: {enabled: false}
        block: {enabled: false}
        goroutine: {enabled: false}
        mutex: {enabled: false}
