# promtool test rules alerts.test.yaml. Each alert has a job that is ill, and one that is well.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'relais_shard_serving{job="relais-ill", instance="a", shard="0"}', values: 0x60 }
      - { series: 'relais_shard_serving{job="relais-well", instance="a", shard="0"}', values: 0x60 }
      - { series: 'relais_shard_serving{job="relais-well", instance="b", shard="0"}', values: 1x60 }
    alert_rule_test:
      - alertname: RelaisShardDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "critical", shard: "0" }
            exp_annotations:
              summary: "Shard 0 is not serving."
              runbook: docs/runbook.md#relaissharddown
  - interval: 1m
    input_series:
      - { series: 'up{job="relais-ill", instance="a"}', values: 0x60 }
      - { series: 'up{job="relais-well", instance="a"}', values: 1x28 0 0 1x30 }
    alert_rule_test:
      - alertname: RelaisProcessDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", instance: "a" }
            exp_annotations:
              summary: "a does not answer scrapes."
              runbook: docs/runbook.md#relaisprocessdown
  - interval: 1m
    input_series:
      - { series: 'relais_shard_wanted_replicas{job="relais-ill", shard="0"}', values: 3x60 }
      - { series: 'relais_shard_in_sync_replicas{job="relais-ill", shard="0"}', values: 2x60 }
      - { series: 'relais_shard_wanted_replicas{job="relais-well", shard="0"}', values: 3x60 }
      - { series: 'relais_shard_in_sync_replicas{job="relais-well", shard="0"}', values: 3x25 2x34 }
    alert_rule_test:
      - alertname: RelaisReplicaMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", shard: "0" }
            exp_annotations:
              summary: "Shard 0 has lost a replica, and stops if it loses another."
              runbook: docs/runbook.md#relaisreplicamissing
  - interval: 1m
    input_series:
      - { series: 'relais_takeovers_total{job="relais-ill", shard="0"}', values: 0+1x60 }
      - { series: 'relais_takeovers_total{job="relais-well", shard="0"}', values: 0x20 1 2 3 4x40 }
    alert_rule_test:
      - alertname: RelaisFrequentTakeovers
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", shard: "0" }
            exp_annotations:
              summary: "Shard 0 keeps changing its primary."
              runbook: docs/runbook.md#relaisfrequenttakeovers
  - interval: 1m
    input_series:
      - { series: 'relais_disk_full{job="relais-ill", instance="a"}', values: 1x60 }
      - { series: 'relais_disk_full{job="relais-well", instance="a"}', values: 0x60 }
    alert_rule_test:
      - alertname: RelaisDiskFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "critical", instance: "a" }
            exp_annotations:
              summary: "The disk of a is full, so its shards refuse sends."
              runbook: docs/runbook.md#relaisdiskfull
  - interval: 1m
    input_series:
      - { series: 'relais_disk_free_bytes{job="relais-ill", instance="a"}', values: 10x60 }
      - { series: 'relais_disk_size_bytes{job="relais-ill", instance="a"}', values: 100x60 }
      - { series: 'relais_disk_free_bytes{job="relais-well", instance="a"}', values: 20x60 }
      - { series: 'relais_disk_size_bytes{job="relais-well", instance="a"}', values: 100x60 }
    alert_rule_test:
      - alertname: RelaisDiskFilling
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", instance: "a" }
            exp_annotations:
              summary: "The disk of a has less than 15% free."
              runbook: docs/runbook.md#relaisdiskfilling
  - interval: 1m
    input_series:
      - { series: 'relais_state_bytes{job="relais-ill", instance="a"}', values: 90x60 }
      - { series: 'relais_state_limit_bytes{job="relais-ill", instance="a"}', values: 100x60 }
      - { series: 'relais_state_bytes{job="relais-well", instance="a"}', values: 80x60 }
      - { series: 'relais_state_limit_bytes{job="relais-well", instance="a"}', values: 100x60 }
    alert_rule_test:
      - alertname: RelaisMemoryFilling
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", instance: "a" }
            exp_annotations:
              summary: "The backlog of a takes over 85% of the memory that it may."
              runbook: docs/runbook.md#relaismemoryfilling
  - interval: 1m
    input_series:
      - { series: 'relais_queue_full{job="relais-ill", address="queue:a"}', values: 1x60 }
      - { series: 'relais_queue_full{job="relais-well", address="queue:a"}', values: 0x60 }
    alert_rule_test:
      - alertname: RelaisQueueFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "critical", address: "queue:a" }
            exp_annotations:
              summary: "queue:a is at its limit, and refuses sends."
              runbook: docs/runbook.md#relaisqueuefull
  - interval: 1m
    input_series:
      - { series: 'relais_oldest_message_age_seconds{job="relais-ill", address="queue:a"}', values: 0+60x60 }
      - { series: 'relais_oldest_message_age_seconds{job="relais-well", address="queue:a"}', values: 20x60 }
      - { series: 'relais_oldest_message_age_seconds{job="relais-well", address="queue:a.dlq"}', values: 0+60x60 }
    alert_rule_test:
      - alertname: RelaisQueueBackingUp
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", address: "queue:a" }
            exp_annotations:
              summary: "A message has waited in queue:a for over ten minutes."
              runbook: docs/runbook.md#relaisqueuebackingup
  - interval: 1m
    input_series:
      - { series: 'relais_messages_dead_lettered_total{job="relais-ill", address="queue:a"}', values: 0x25 1x34 }
      - { series: 'relais_messages_dead_lettered_total{job="relais-well", address="queue:a"}', values: 0 7x59 }
    alert_rule_test:
      - alertname: RelaisDeadLetters
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", address: "queue:a" }
            exp_annotations:
              summary: "Messages of queue:a have become dead letters."
              runbook: docs/runbook.md#relaisdeadletters
  - interval: 1m
    input_series:
      - { series: 'relais_nats_connected{job="relais-ill", instance="a"}', values: 0x60 }
      - { series: 'relais_nats_connected{job="relais-well", instance="a"}', values: 1x29 0 1x29 }
    alert_rule_test:
      - alertname: RelaisNatsDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "critical", instance: "a" }
            exp_annotations:
              summary: "a is not connected to NATS."
              runbook: docs/runbook.md#relaisnatsdown
  - interval: 1m
    input_series:
      - { series: 'relais_link_backlog_messages{job="relais-ill", shard="0"}', values: 20000x60 }
      - { series: 'relais_link_backlog_messages{job="relais-well", shard="0"}', values: 0x25 20000x34 }
    alert_rule_test:
      - alertname: RelaisLinkBacklog
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", shard: "0" }
            exp_annotations:
              summary: "Shard 0 cannot pass messages on as fast as they come."
              runbook: docs/runbook.md#relaislinkbacklog
  - interval: 1m
    input_series:
      - { series: 'relais_confirm_duration_seconds_bucket{job="relais-ill", instance="a", le="0.01"}', values: 0x60 }
      - { series: 'relais_confirm_duration_seconds_bucket{job="relais-ill", instance="a", le="1"}', values: 0+100x60 }
      - {
          series: 'relais_confirm_duration_seconds_bucket{job="relais-ill", instance="a", le="+Inf"}',
          values: 0+100x60,
        }
      - {
          series: 'relais_confirm_duration_seconds_bucket{job="relais-well", instance="a", le="0.01"}',
          values: 0+100x60,
        }
      - { series: 'relais_confirm_duration_seconds_bucket{job="relais-well", instance="a", le="1"}', values: 0+100x60 }
      - {
          series: 'relais_confirm_duration_seconds_bucket{job="relais-well", instance="a", le="+Inf"}',
          values: 0+100x60,
        }
    alert_rule_test:
      - alertname: RelaisSlowConfirms
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", instance: "a" }
            exp_annotations:
              summary: "Confirms through a take over half a second."
              runbook: docs/runbook.md#relaisslowconfirms
  - interval: 1m
    input_series:
      - { series: 'relais_sync_duration_seconds_bucket{job="relais-ill", instance="a", le="0.01"}', values: 0x60 }
      - { series: 'relais_sync_duration_seconds_bucket{job="relais-ill", instance="a", le="1"}', values: 0+100x60 }
      - { series: 'relais_sync_duration_seconds_bucket{job="relais-ill", instance="a", le="+Inf"}', values: 0+100x60 }
      - { series: 'relais_sync_duration_seconds_bucket{job="relais-well", instance="a", le="0.01"}', values: 0+100x60 }
      - { series: 'relais_sync_duration_seconds_bucket{job="relais-well", instance="a", le="1"}', values: 0+100x60 }
      - { series: 'relais_sync_duration_seconds_bucket{job="relais-well", instance="a", le="+Inf"}', values: 0+100x60 }
    alert_rule_test:
      - alertname: RelaisSlowDisk
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", instance: "a" }
            exp_annotations:
              summary: "Syncs of a take over 100 ms."
              runbook: docs/runbook.md#relaisslowdisk
  - interval: 1m
    input_series:
      - { series: 'nodejs_eventloop_lag_p99_seconds{job="relais-ill", instance="a"}', values: 0.5x60 }
      - { series: 'nodejs_eventloop_lag_p99_seconds{job="relais-well", instance="a"}', values: 0.011x60 }
    alert_rule_test:
      - alertname: RelaisEventLoopDelayed
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", instance: "a" }
            exp_annotations:
              summary: "a is starved of processor time."
              runbook: docs/runbook.md#relaiseventloopdelayed
  - interval: 1m
    input_series:
      - { series: 'relais_connections{job="relais-ill", instance="a"}', values: 95x60 }
      - { series: 'relais_connections_limit{job="relais-ill", instance="a"}', values: 100x60 }
      - { series: 'relais_connections{job="relais-well", instance="a"}', values: 50x60 }
      - { series: 'relais_connections_limit{job="relais-well", instance="a"}', values: 100x60 }
    alert_rule_test:
      - alertname: RelaisConnectionsNearLimit
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", instance: "a" }
            exp_annotations:
              summary: "a is near its limit of connections."
              runbook: docs/runbook.md#relaisconnectionsnearlimit
  - interval: 1m
    input_series:
      - { series: 'relais_login_failures_total{job="relais-ill", instance="a"}', values: 0+10x60 }
      - { series: 'relais_login_failures_total{job="relais-well", instance="a"}', values: 0+1x60 }
    alert_rule_test:
      - alertname: RelaisLoginFailures
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning" }
            exp_annotations:
              summary: "Logins keep failing."
              runbook: docs/runbook.md#relaisloginfailures
  - interval: 1m
    input_series:
      - {
          series: 'relais_connector_state{job="relais-ill", instance="a", connector="c", state="failing"}',
          values: 1x26 0 1x30,
        }
      - {
          series: 'relais_connector_state{job="relais-well", instance="a", connector="c", state="failing"}',
          values: 0x26 1 0x30,
        }
      - {
          series: 'relais_connector_state{job="relais-well", instance="a", connector="c", state="running"}',
          values: 1x26 0 1x30,
        }
    alert_rule_test:
      - alertname: RelaisConnectorFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", connector: "c" }
            exp_annotations:
              summary: "The connector c keeps failing."
              runbook: docs/runbook.md#relaisconnectorfailing
  - interval: 1m
    input_series:
      - { series: 'relais_connector_owned{job="relais-ill", instance="a", connector="c"}', values: 0x60 }
      - { series: 'relais_connector_owned{job="relais-well", instance="a", connector="c"}', values: 0x60 }
      - { series: 'relais_connector_owned{job="relais-well", instance="b", connector="c"}', values: 1x60 }
    alert_rule_test:
      - alertname: RelaisConnectorUnowned
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "critical", connector: "c" }
            exp_annotations:
              summary: "No process runs the connector c."
              runbook: docs/runbook.md#relaisconnectorunowned
  - interval: 1m
    input_series:
      - {
          series: 'relais_connector_messages_total{job="relais-ill", instance="a", connector="c", outcome="fault"}',
          values: 0x25 1x30,
        }
      - {
          series: 'relais_connector_messages_total{job="relais-ill", instance="a", connector="new", outcome="error"}',
          values: _x25 2x30,
        }
      - {
          series: 'relais_connector_messages_total{job="relais-well", instance="a", connector="c", outcome="fault"}',
          values: 3x60,
        }
      - {
          series: 'relais_connector_messages_total{job="relais-well", instance="a", connector="c", outcome="delivered"}',
          values: 0+9x60,
        }
    alert_rule_test:
      - alertname: RelaisMessagesPutAside
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: "relais-ill", severity: "warning", connector: "c", outcome: "fault" }
            exp_annotations:
              summary: "c has put messages in its fault queue."
              runbook: docs/runbook.md#relaismessagesputaside
          - exp_labels: { job: "relais-ill", severity: "warning", connector: "new", outcome: "error" }
            exp_annotations:
              summary: "new has put messages in its error queue."
              runbook: docs/runbook.md#relaismessagesputaside
