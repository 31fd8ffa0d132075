# One notification for each event, and another if it turns critical.
# Give each receiver your own slack_configs, pagerduty_configs or the like.
route:
  receiver: chat
  # The incidents of one event share `group`. The alerts about the monitor itself have none.
  group_by: [alertname, group]
  group_wait: 30s # keep it under 2m, which is how long the briefest incident fires
  group_interval: 5m
  repeat_interval: 12h
  routes:
    - matchers: [severity="critical"]
      receiver: pager

# An incident that joins a group later would notify again. It has the label `follows`, unless it is the group's first
# critical one.
inhibit_rules:
  - source_matchers: [alertname="AnomalyIncident", follows=""]
    target_matchers: [alertname="AnomalyIncident", follows!=""]
    equal: [group]

receivers:
  - name: chat
  - name: pager
