# Workers that share a Kafka topic label their streams with consumer_group. Where a rule is about a stream and not a
# process, it takes such workers as one, so that a partition can move between them unnoticed.
groups:
  - name: anomaly-monitor-incidents
    rules:
      # It fires on the series being there, whatever its value: an incident that closed between two scrapes is
      # seen only at 0. The five minutes bridge missed scrapes and restarts. Daemons that post to Alertmanager
      # themselves are left out.
      - alert: AnomalyIncident
        expr: |
          max without (url) (
            max_over_time(anomaly_monitor_incident_open{id!="", consumer_group=""}[5m])
            unless on (job, instance) max_over_time(anomaly_monitor_alertmanager_ok[5m])
          )
          or
          max by (job, consumer_group, stream, id, key, feature, severity, group, follows) (
            max_over_time(anomaly_monitor_incident_open{id!="", consumer_group!=""}[5m])
            unless on (job, instance) max_over_time(anomaly_monitor_alertmanager_ok[5m])
          )
        labels:
          severity: '{{ or $labels.severity "warning" }}'
        annotations:
          # The places may change while an incident is open, so they are looked up, and are no labels of the alert.
          summary: >-
            {{ $daemon := printf "instance=%q" $labels.instance -}}
            {{ with $labels.consumer_group }}{{ $daemon = printf "consumer_group=%q" . }}{{ end -}}
            {{ $where := printf "anomaly_monitor_incident_where{id=%q, %s}" $labels.id $daemon -}}
            {{ $labels.stream }}{{ with $labels.key }}/{{ . }}{{ end }}
            on {{ or $labels.instance $labels.consumer_group }}: unusual {{ $labels.feature }}
            {{- range printf "group by (rank, field, value) (%s)" $where | query | sortByLabel "rank" -}}
            , {{ .Labels.field }} {{ .Labels.value }}{{ end }}
          link: >-
            {{ $daemon := printf "instance=%q" $labels.instance -}}
            {{ with $labels.consumer_group }}{{ $daemon = printf "consumer_group=%q" . }}{{ end -}}
            {{ $series := printf "anomaly_monitor_incident_open{id=%q, %s}" $labels.id $daemon -}}
            {{ range printf "topk(1, count_over_time(%s[1m]) or 0 * last_over_time(%s[5m]))" $series $series | query -}}
            {{ or .Labels.url (print "http://" .Labels.instance) }}{{ end }}/incidents/{{ $labels.id }}

      # Each daemon groups its own incidents, and this rule sees across them. In a large fleet a few always have an
      # incident, so it also takes a tenth of the daemons.
      - alert: AnomalyWidespread
        expr: |
          count by (job, stream) (
            group by (job, stream, instance) (max_over_time(anomaly_monitor_incident_keys{consumer_group=""}[5m]))
            or
            group by (job, stream, consumer_group) (max_over_time(anomaly_monitor_incident_keys{consumer_group!=""}[5m]))
          ) >= 3 >= 0.1 * count by (job, stream) (last_over_time(anomaly_monitor_model_ready[5m]))
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.stream }}: {{ $value }} daemons have an incident at once"

  - name: anomaly-monitor-health
    rules:
      - alert: AnomalyMonitorDown
        expr: |
          up{job="anomaly-monitor"} == 0
          or timestamp(anomaly_monitor_heartbeat_timestamp_seconds) - anomaly_monitor_heartbeat_timestamp_seconds > 60
          or absent(up{job="anomaly-monitor"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The monitor on {{ or $labels.instance \"every host\" }} is down or stuck"
          description: See `systemctl status anomaly-monitor`.

      - alert: AnomalyMonitorBlind
        expr: |
          (sum without (reason) (increase(anomaly_monitor_rejected_total{reason!~"ignored|own_message"}[15m])) > 2)
          / (
            increase(anomaly_monitor_records_total[15m])
            - sum without (reason) (increase(anomaly_monitor_rejected_total{reason=~"ignored|own_message"}[15m]))
          ) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.stream }} on {{ $labels.instance }}: {{ $value | humanizePercentage }} of records are rejected
          description: The format may have changed. `anomaly-monitor inspect` says why they are rejected.

      - alert: AnomalyMonitorInputUnreadable
        expr: anomaly_monitor_unreadable_inputs > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }} on {{ $labels.instance }}: an input cannot be read"
          description: The daemon's log names it.

      - alert: AnomalyMonitorInputLost
        expr: increase(anomaly_monitor_input_gaps_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }} on {{ $labels.instance }}: input was lost before it could be read"
          description: The daemon's log says what. Keep rotated files, the journal or the topic for longer.

      # A stream that watches series has learnt its usual pauses, and pages for a longer one. So a log that is often
      # quiet, such as an error log, is left alone here until it has had no record for a week.
      - alert: AnomalyMonitorNoInput
        expr: |
          time() - (
            anomaly_monitor_last_record_timestamp_seconds{consumer_group=""}
            or
            max by (job, consumer_group, stream) (anomaly_monitor_last_record_timestamp_seconds{consumer_group!=""})
          ) > 60
          unless (
            anomaly_monitor_series > 0 and anomaly_monitor_model_ready == 1
            unless
            anomaly_monitor_last_record_timestamp_seconds == anomaly_monitor_last_record_timestamp_seconds offset 1w
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }} on {{ or $labels.instance $labels.consumer_group }}: no record for an hour or more"
          description: Check the path of the input, or whatever feeds the pipe.

      # A backlog that shrinks needs nobody.
      - alert: AnomalyMonitorFallingBehind
        expr: |
          (min_over_time(anomaly_monitor_lag_bytes[10m]) > 500e3 and deriv(anomaly_monitor_lag_bytes[10m]) >= 0)
          or
          (min_over_time(anomaly_monitor_lag_records[10m]) > 10e3 and deriv(anomaly_monitor_lag_records[10m]) >= 0)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }} on {{ $labels.instance }} is falling behind its input"
          description: Drop noise with `ignore`, or share the input between more daemons.

      - alert: AnomalyMonitorWarmupStuck
        expr: |
          anomaly_monitor_model_ready == 0
          and delta(anomaly_monitor_warmup_ratio[2h]) < 0.01
          and increase(anomaly_monitor_records_total[2h]) > 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }} on {{ $labels.instance }} is stuck in warm-up, and detects nothing"
          description: Give it `history` to fit on, or a narrower `window`.

      - alert: AnomalyMonitorFitFailing
        expr: anomaly_monitor_last_fit_ok == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }} on {{ $labels.instance }} cannot fit a new model"
          description: The daemon's log says why. The old model, if there is one, goes on scoring.

      - alert: AnomalyMonitorReloadFailed
        expr: anomaly_monitor_config_ok == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The monitor on {{ $labels.instance }} refused its new configuration, and runs the old one"
          description: It would not start again with that file. `anomaly-monitor check` says what is wrong.

      - alert: AnomalyMonitorCannotWrite
        expr: anomaly_monitor_state_ok == 0 or anomaly_monitor_output_ok == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The monitor on {{ $labels.instance }} cannot write its state or its output"
          description: Look for a full disk, or a reader of stdout that has stopped.

      # Critical, since AnomalyIncident stands down for this daemon: nobody hears of its incidents.
      - alert: AnomalyMonitorCannotAlert
        expr: anomaly_monitor_alertmanager_ok == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The monitor on {{ $labels.instance }} cannot post its incidents to Alertmanager"
          description: They are kept, and sent when it answers. Check the `alertmanager` setting.
