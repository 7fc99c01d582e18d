# Each has an entry in docs/runbook.md. The chart narrows the job to its own release.
groups:
  - name: relais
    rules:
      - alert: RelaisShardDown
        expr: max by (job, shard) (relais_shard_serving{job=~".*relais.*"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Shard {{ $labels.shard }} is not serving."
          runbook: docs/runbook.md#relaissharddown
      - alert: RelaisProcessDown
        expr: up{job=~".*relais.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          runbook: docs/runbook.md#relaisprocessdown
      - alert: RelaisReplicaMissing
        expr: max by (job, shard) (relais_shard_wanted_replicas{job=~".*relais.*"} - relais_shard_in_sync_replicas{job=~".*relais.*"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} has lost a replica, and stops if it loses another."
          runbook: docs/runbook.md#relaisreplicamissing
      - alert: RelaisFrequentTakeovers
        expr: sum by (job, shard) (increase(relais_takeovers_total{job=~".*relais.*"}[15m])) > 6
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} keeps changing its primary."
          runbook: docs/runbook.md#relaisfrequenttakeovers
      - alert: RelaisDiskFull
        expr: relais_disk_full{job=~".*relais.*"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, so its shards refuse sends."
          runbook: docs/runbook.md#relaisdiskfull
      - alert: RelaisDiskFilling
        expr: relais_disk_free_bytes{job=~".*relais.*"} / relais_disk_size_bytes{job=~".*relais.*"} < 0.15
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} has less than 15% free."
          runbook: docs/runbook.md#relaisdiskfilling
      - alert: RelaisMemoryFilling
        expr: relais_state_bytes{job=~".*relais.*"} / relais_state_limit_bytes{job=~".*relais.*"} > 0.85
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The backlog of {{ $labels.instance }} takes over 85% of the memory that it may."
          runbook: docs/runbook.md#relaismemoryfilling
      - alert: RelaisQueueFull
        expr: max by (job, address) (relais_queue_full{job=~".*relais.*"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.address }} is at its limit, and refuses sends."
          runbook: docs/runbook.md#relaisqueuefull
      - alert: RelaisQueueBackingUp
        expr: max by (job, address) (relais_oldest_message_age_seconds{job=~".*relais.*", address!~".*[.]dlq"}) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message has waited in {{ $labels.address }} for over ten minutes."
          runbook: docs/runbook.md#relaisqueuebackingup
      - alert: RelaisDeadLetters
        expr: sum by (job, address) (increase(relais_messages_dead_lettered_total{job=~".*relais.*"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Messages of {{ $labels.address }} have become dead letters."
          runbook: docs/runbook.md#relaisdeadletters
      - alert: RelaisNatsDown
        expr: relais_nats_connected{job=~".*relais.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not connected to NATS."
          runbook: docs/runbook.md#relaisnatsdown
      - alert: RelaisLinkBacklog
        expr: sum by (job, shard) (relais_link_backlog_messages{job=~".*relais.*"}) > 10000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} cannot pass messages on as fast as they come."
          runbook: docs/runbook.md#relaislinkbacklog
      - alert: RelaisSlowConfirms
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(relais_confirm_duration_seconds_bucket{job=~".*relais.*"}[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Confirms through {{ $labels.instance }} take over half a second."
          runbook: docs/runbook.md#relaisslowconfirms
      - alert: RelaisSlowDisk
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(relais_sync_duration_seconds_bucket{job=~".*relais.*"}[5m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Syncs of {{ $labels.instance }} take over 100 ms."
          runbook: docs/runbook.md#relaisslowdisk
      - alert: RelaisEventLoopDelayed
        expr: nodejs_eventloop_lag_p99_seconds{job=~".*relais.*"} > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is starved of processor time."
          runbook: docs/runbook.md#relaiseventloopdelayed
      - alert: RelaisConnectionsNearLimit
        expr: relais_connections{job=~".*relais.*"} / relais_connections_limit{job=~".*relais.*"} > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near its limit of connections."
          runbook: docs/runbook.md#relaisconnectionsnearlimit
      - alert: RelaisLoginFailures
        expr: sum by (job) (increase(relais_login_failures_total{job=~".*relais.*"}[5m])) > 25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Logins keep failing."
          runbook: docs/runbook.md#relaisloginfailures
      - alert: RelaisConnectorFailing
        # One that connects and then fails is running for a moment at each try.
        expr: max by (job, connector) (avg_over_time(relais_connector_state{job=~".*relais.*", state="failing"}[3m])) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The connector {{ $labels.connector }} keeps failing."
          runbook: docs/runbook.md#relaisconnectorfailing
      - alert: RelaisConnectorUnowned
        expr: max by (job, connector) (relais_connector_owned{job=~".*relais.*"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No process runs the connector {{ $labels.connector }}."
          runbook: docs/runbook.md#relaisconnectorunowned
      - alert: RelaisMessagesPutAside
        # A new owner's series may start above 0, which is no increase.
        expr: >-
          sum by (job, connector, outcome) (
          (relais_connector_messages_total{job=~".*relais.*", outcome=~"fault|error|timeout|expired"}
          unless last_over_time(relais_connector_messages_total{job=~".*relais.*"}[1h] offset 10m))
          or increase(relais_connector_messages_total{job=~".*relais.*", outcome=~"fault|error|timeout|expired"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.connector }} has put messages in its {{ $labels.outcome }} queue."
          runbook: docs/runbook.md#relaismessagesputaside
