# promtool test rules prometheus/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: an incident fires once, through a missed scrape and a restart, and resolves
    interval: 1m
    input_series:
      - {series: 'anomaly_monitor_incident_open{instance="a:1", stream="web"}', values: 0x30}
      - series: anomaly_monitor_incident_open{instance="a:1", stream="web", id="7f", key="eu", feature="cpu", url="https://a"}
        values: _ _ 1 stale 1 stale _ _ 1 1 0 0 stale
    alert_rule_test:
      - {alertname: AnomalyIncident, eval_time: 1m}
      - &incident
        alertname: AnomalyIncident
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:1", stream: web, id: 7f, key: eu, feature: cpu}
            exp_annotations: {summary: "web/eu on a:1: unusual cpu", link: "https://a/incidents/7f"}
      - {<<: *incident, eval_time: 3m}
      - {<<: *incident, eval_time: 7m}
      - {<<: *incident, eval_time: 11m}
      - {alertname: AnomalyIncident, eval_time: 17m}

  - name: an incident that opened and closed between two scrapes fires, and links to the scraped address by default
    interval: 1m
    input_series:
      - {series: 'anomaly_monitor_incident_open{instance="a:1", stream="web", id="7f", feature="cpu"}', values: 0 stale}
    alert_rule_test:
      - alertname: AnomalyIncident
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:1", stream: web, id: 7f, feature: cpu}
            exp_annotations: {summary: "web on a:1: unusual cpu", link: "http://a:1/incidents/7f"}

  - name: a daemon that posts its own incidents is left out, also once it is down, and its neighbour is not
    interval: 1m
    input_series:
      - {series: 'anomaly_monitor_incident_open{instance="a:1", stream="web", id="7f", feature="cpu"}', values: 1 1 stale}
      - {series: 'anomaly_monitor_alertmanager_ok{instance="a:1"}', values: 1 1 stale}
      - {series: 'anomaly_monitor_incident_open{instance="b:1", stream="web", id="7f", feature="cpu"}', values: 1x9}
    alert_rule_test:
      - &neighbour
        alertname: AnomalyIncident
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "b:1", stream: web, id: 7f, feature: cpu}
            exp_annotations: {summary: "web on b:1: unusual cpu", link: "http://b:1/incidents/7f"}
      - {<<: *neighbour, eval_time: 4m}

  - name: an incident that moves between Kafka workers stays one alert, and its link follows it
    interval: 1m
    input_series:
      - series: anomaly_monitor_incident_open{instance="a:1", consumer_group="g", stream="web", id="7f", feature="cpu"}
        values: 1 1 stale
      - series: anomaly_monitor_incident_open{instance="b:1", consumer_group="g", stream="web", id="7f", feature="cpu"}
        values: _ _ 1x9
    alert_rule_test:
      - alertname: AnomalyIncident
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, consumer_group: g, stream: web, id: 7f, feature: cpu}
            exp_annotations: {summary: "web on g: unusual cpu", link: "http://b:1/incidents/7f"}

  - name: three hosts at once are critical, and two are not, however many incidents they have
    interval: 1m
    input_series:
      - {series: 'anomaly_monitor_model_ready{instance="a:1", stream="web"}', values: 1x9}
      - {series: 'anomaly_monitor_incident_keys{instance="a:1", stream="web", id="1"}', values: 1x9}
      - {series: 'anomaly_monitor_incident_keys{instance="a:1", stream="web", id="2"}', values: 1x9}
      - {series: 'anomaly_monitor_incident_keys{instance="b:1", stream="web", id="3"}', values: 1x9}
      - {series: 'anomaly_monitor_incident_keys{instance="c:1", stream="web", id="4"}', values: _ _ 1x7}
    alert_rule_test:
      - {alertname: AnomalyWidespread, eval_time: 1m}
      - alertname: AnomalyWidespread
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, stream: web}
            exp_annotations: {summary: "web: 3 daemons have an incident at once"}

  - name: many keys of one daemon, or of one Kafka group, are not widespread
    interval: 1m
    input_series:
      - {series: 'anomaly_monitor_model_ready{instance="a:1", consumer_group="g", stream="web"}', values: 1x9}
      - {series: 'anomaly_monitor_incident_keys{instance="a:1", consumer_group="g", stream="web", key="x"}', values: 40x9}
      - {series: 'anomaly_monitor_incident_keys{instance="b:1", consumer_group="g", stream="web", key="y"}', values: 1x9}
      - {series: 'anomaly_monitor_incident_keys{instance="c:1", consumer_group="g", stream="web", key="z"}', values: 1x9}
    alert_rule_test:
      - {alertname: AnomalyWidespread, eval_time: 3m}

  - name: an incident keeps its severity and group, and its summary follows its places
    interval: 1m
    input_series:
      - series: anomaly_monitor_incident_open{instance="a:1", stream="web", id="7f", feature="cpu", severity="critical", group="g"}
        values: 1x9
      - series: anomaly_monitor_incident_where{instance="a:1", stream="web", id="7f", rank="2", field="host", value="b"}
        values: 1 1 stale
      - series: anomaly_monitor_incident_where{instance="a:1", stream="web", id="7f", rank="1", field="path", value="/x"}
        values: 1x9
    alert_rule_test:
      - alertname: AnomalyIncident
        eval_time: 1m
        exp_alerts:
          - exp_labels: &placed {severity: critical, group: g, instance: "a:1", stream: web, id: 7f, feature: cpu}
            exp_annotations: {summary: "web on a:1: unusual cpu, path /x, host b", link: "http://a:1/incidents/7f"}
      - alertname: AnomalyIncident
        eval_time: 3m
        exp_alerts:
          - exp_labels: *placed
            exp_annotations: {summary: "web on a:1: unusual cpu, path /x", link: "http://a:1/incidents/7f"}

  - name: lost input is told for a while
    interval: 1m
    input_series:
      - {series: 'anomaly_monitor_input_gaps_total{instance="a:1", stream="web"}', values: 0 0 1x30}
    alert_rule_test:
      - {alertname: AnomalyMonitorInputLost, eval_time: 1m}
      - alertname: AnomalyMonitorInputLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:1", stream: web}
            exp_annotations:
              summary: "web on a:1: input was lost before it could be read"
              description: The daemon's log says what. Keep rotated files, the journal or the topic for longer.
      - {alertname: AnomalyMonitorInputLost, eval_time: 20m}

  - name: down is a failed scrape or a loop that has stopped, and a restart is neither
    interval: 1m
    input_series:
      - {series: 'up{job="anomaly-monitor", instance="dead:1"}', values: 1 0x9}
      - {series: 'up{job="anomaly-monitor", instance="restarted:1"}', values: 1x5 0 0 1 1 1}
      - {series: 'anomaly_monitor_heartbeat_timestamp_seconds{instance="restarted:1"}', values: 0+60x10}
      - {series: 'anomaly_monitor_heartbeat_timestamp_seconds{instance="stuck:1"}', values: 0x10}
    alert_rule_test:
      - alertname: AnomalyMonitorDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: anomaly-monitor, instance: "dead:1"}
            exp_annotations:
              summary: The monitor on dead:1 is down or stuck
              description: &status See `systemctl status anomaly-monitor`.
          - exp_labels: {severity: warning, instance: "stuck:1"}
            exp_annotations: {summary: "The monitor on stuck:1 is down or stuck", description: *status}

  - name: a job that has lost all its targets is down
    interval: 1m
    alert_rule_test:
      - alertname: AnomalyMonitorDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: anomaly-monitor}
            exp_annotations: {summary: The monitor on every host is down or stuck, description: *status}

  - name: blind is most of the wanted records rejected, whatever is ignored on purpose
    interval: 1m
    input_series:
      - {series: 'anomaly_monitor_records_total{instance="a:1", stream="changed"}', values: 0+1000x20}
      - {series: 'anomaly_monitor_rejected_total{instance="a:1", stream="changed", reason="ignored"}', values: 0+900x20}
      - {series: 'anomaly_monitor_rejected_total{instance="a:1", stream="changed", reason="malformed"}', values: 0+80x20}
      - {series: 'anomaly_monitor_records_total{instance="a:1", stream="noisy"}', values: 0+1000x20}
      - {series: 'anomaly_monitor_rejected_total{instance="a:1", stream="noisy", reason="ignored"}', values: 0+900x20}
      - {series: 'anomaly_monitor_rejected_total{instance="a:1", stream="noisy", reason="malformed"}', values: 0+10x20}
      - {series: 'anomaly_monitor_records_total{instance="a:1", stream="one-bad-line"}', values: 0 1x19}
      - {series: 'anomaly_monitor_rejected_total{instance="a:1", stream="one-bad-line", reason="ignored"}', values: 0x20}
      - {series: 'anomaly_monitor_rejected_total{instance="a:1", stream="one-bad-line", reason="malformed"}', values: 0 1x19}
    alert_rule_test:
      - alertname: AnomalyMonitorBlind
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:1", stream: changed}
            exp_annotations:
              summary: "changed on a:1: 80% of records are rejected"
              description: The format may have changed. `anomaly-monitor inspect` says why they are rejected.

  - name: an hour with no record alerts, but not for a log that judges its own silence, or a Kafka worker whose group reads
    interval: 1m
    input_series:
      - {series: 'anomaly_monitor_last_record_timestamp_seconds{instance="a:1", stream="dry"}', values: 0x70}
      - {series: 'anomaly_monitor_last_record_timestamp_seconds{instance="a:1", stream="slow"}', values: 0x30 1800x39}
      - {series: 'anomaly_monitor_last_record_timestamp_seconds{instance="a:1", stream="errors"}', values: 0x70}
      - {series: 'anomaly_monitor_series{instance="a:1", stream="errors"}', values: 5x70}
      - {series: 'anomaly_monitor_model_ready{instance="a:1", stream="errors"}', values: 1x70}
      - {series: 'anomaly_monitor_last_record_timestamp_seconds{instance="a:1", stream="k", consumer_group="g"}', values: 0x70}
      - {series: 'anomaly_monitor_last_record_timestamp_seconds{instance="b:1", stream="k", consumer_group="g"}', values: 0+60x70}
    alert_rule_test:
      - {alertname: AnomalyMonitorNoInput, eval_time: 55m}
      - alertname: AnomalyMonitorNoInput
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:1", stream: dry}
            exp_annotations:
              summary: "dry on a:1: no record for an hour or more"
              description: Check the path of the input, or whatever feeds the pipe.

  - name: a backlog alerts when it grows or fills the pipe, and not when it shrinks
    interval: 1m
    input_series:
      - {series: 'anomaly_monitor_lag_bytes{instance="a:1", stream="pipe"}', values: 1048576x30}
      - {series: 'anomaly_monitor_lag_bytes{instance="a:1", stream="catching-up"}', values: 900000000-1000000x30}
      - {series: 'anomaly_monitor_lag_records{instance="a:1", stream="kafka"}', values: 20000+5000x30}
    alert_rule_test:
      - alertname: AnomalyMonitorFallingBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:1", stream: pipe}
            exp_annotations:
              summary: pipe on a:1 is falling behind its input
              description: &share Drop noise with `ignore`, or share the input between more daemons.
          - exp_labels: {severity: warning, instance: "a:1", stream: kafka}
            exp_annotations: {summary: "kafka on a:1 is falling behind its input", description: *share}

  - name: a warm-up is stuck when records come and it gets no further
    interval: 1m
    input_series:
      - {series: 'anomaly_monitor_model_ready{instance="a:1", stream="stuck"}', values: 0x260}
      - {series: 'anomaly_monitor_warmup_ratio{instance="a:1", stream="stuck"}', values: 0.2x260}
      - {series: 'anomaly_monitor_records_total{instance="a:1", stream="stuck"}', values: 0+5x260}
      - {series: 'anomaly_monitor_model_ready{instance="a:1", stream="slow"}', values: 0x260}
      - {series: 'anomaly_monitor_warmup_ratio{instance="a:1", stream="slow"}', values: 0+0.0005x260}
      - {series: 'anomaly_monitor_records_total{instance="a:1", stream="slow"}', values: 0+5x260}
      - {series: 'anomaly_monitor_model_ready{instance="a:1", stream="spare-worker"}', values: 0x260}
      - {series: 'anomaly_monitor_warmup_ratio{instance="a:1", stream="spare-worker"}', values: 0x260}
      - {series: 'anomaly_monitor_records_total{instance="a:1", stream="spare-worker"}', values: 0x260}
    alert_rule_test:
      - alertname: AnomalyMonitorWarmupStuck
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:1", stream: stuck}
            exp_annotations:
              summary: stuck on a:1 is stuck in warm-up, and detects nothing
              description: Give it `history` to fit on, or a narrower `window`.

  - name: each gauge of trouble has its alert, for the daemon in trouble alone
    interval: 1m
    input_series:
      - {series: 'up{job="anomaly-monitor", instance="well"}', values: 1x40}
      - {series: 'anomaly_monitor_unreadable_inputs{instance="well"}', values: 0x40}
      - {series: 'anomaly_monitor_last_fit_ok{instance="well"}', values: 1x40}
      - {series: 'anomaly_monitor_config_ok{instance="well"}', values: 1x40}
      - {series: 'anomaly_monitor_state_ok{instance="well"}', values: 1x40}
      - {series: 'anomaly_monitor_output_ok{instance="well"}', values: 1x40}
      - {series: 'anomaly_monitor_alertmanager_ok{instance="well"}', values: 1x40}
      - {series: 'anomaly_monitor_unreadable_inputs{instance="input"}', values: 1x40}
      - {series: 'anomaly_monitor_last_fit_ok{instance="fit"}', values: 0x40}
      - {series: 'anomaly_monitor_config_ok{instance="config"}', values: 0x40}
      - {series: 'anomaly_monitor_state_ok{instance="disk"}', values: 0x40}
      - {series: 'anomaly_monitor_output_ok{instance="stdout"}', values: 0x40}
      - {series: 'anomaly_monitor_alertmanager_ok{instance="post"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="AnomalyMonitorInputUnreadable", instance="input"}', value: 1}
          - {labels: '{alertname="AnomalyMonitorFitFailing", instance="fit"}', value: 1}
          - {labels: '{alertname="AnomalyMonitorReloadFailed", instance="config"}', value: 1}
          - {labels: '{alertname="AnomalyMonitorCannotWrite", instance="disk"}', value: 1}
          - {labels: '{alertname="AnomalyMonitorCannotWrite", instance="stdout"}', value: 1}
          - {labels: '{alertname="AnomalyMonitorCannotAlert", instance="post"}', value: 1}
