# An example of grouping. Give each receiver your own slack_configs, pagerduty_configs or the like.
route:
  receiver: chat
  # One message for a stream, however many hosts and keys have an incident in it.
  group_by: [alertname, stream]
  group_wait: 30s # keep it under 2m, which is how long the briefest incident fires
  group_interval: 5m
  repeat_interval: 12h
  routes:
    - matchers: [severity="critical"]
      receiver: pager

receivers:
  - name: chat
  - name: pager
