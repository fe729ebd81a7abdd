# Prometheus alert rules for pktsieve, scraped as the job "pktsieve". The thresholds are starting points.
groups:
  - name: pktsieve
    rules:
      - alert: PktsieveDown
        expr: up{job="pktsieve"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Meanwhile a bridge carries nothing, or with while_down everything unjudged. See `systemctl status pktsieve`.

      - alert: PktsieveNotJudging
        expr: pktsieve_device_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The device of {{ $labels.instance }} has failed, and every packet gets on_failure"
          description: See `journalctl -u pktsieve -p warning`, and run `pktsieve doctor`.

      - alert: PktsieveLosingPackets
        expr: >
          sum without (cause) (rate(pktsieve_lost_packets_total[5m]))
          / rate(pktsieve_received_packets_total[5m]) > 0.001
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} loses {{ $value | humanizePercentage }} of the packets from {{ $labels.port }}"
          description: "`pktsieve top` names the cause."

      - alert: PktsievePassingUnjudged
        expr: rate(pktsieve_unjudged_packets_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Packets from {{ $labels.port }} pass {{ $labels.instance }} unfiltered"
          description: The device has failed or a queue overflows, and on_failure is "forward".

      - alert: PktsieveLosingAlerts
        expr: increase(pktsieve_eve_lost_records_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write all its alerts: {{ $labels.cause }}"
          description: Check the disk under `[log] eve`.

      - alert: PktsieveDeviceFailing
        expr: increase(pktsieve_device_failures_total[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The device of {{ $labels.instance }} has failed in the last 30 minutes"
          description: See `journalctl -u pktsieve -p warning`.

      # A daemon that restarts between scrapes shows no reset, but never grows old.
      - alert: PktsieveRestarting
        expr: >
          resets(pktsieve_uptime_seconds[30m]) >= 3
          or (pktsieve_uptime_seconds < 120 and pktsieve_uptime_seconds offset 10m < 120)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"
          description: Each restart interrupts the link and empties the filters' state. See `journalctl -u pktsieve`.

      - alert: PktsieveReloadFailed
        expr: pktsieve_last_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} failed to reload, and runs its old config"
          description: A restart may now fail. `pktsieve ctl reload` gives the reason.

      - alert: PktsieveLosingCopies
        expr: rate(pktsieve_lost_copies_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} loses copies for {{ $labels.port }} as {{ $labels.cause }}"
          description: A disk is slow or full, or a sensor's link is down or too slow.

      - alert: PktsieveDeviceBusy
        expr: >
          rate(pktsieve_device_seconds_total{phase="kernel"}[5m]) > 0.8
          and ignoring (phase) rate(pktsieve_batch_fill_ratio_sum[5m]) / rate(pktsieve_batch_fill_ratio_count[5m]) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The device of {{ $labels.instance }} is busy, and its batches are filling up"
          description: A little more traffic will mean losses. Lighten the chain, or add a device.

      - alert: PktsieveSlow
        expr: histogram_quantile(0.99, rate(pktsieve_latency_seconds_bucket[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One packet in a hundred spends over {{ $value | humanizeDuration }} in {{ $labels.instance }}"
          description: Packets are queueing, or the daemon shares its CPUs.
