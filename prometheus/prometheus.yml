# A whole Prometheus configuration. Copy its three parts into your own.
rule_files:
  - rules.yml

scrape_configs:
  - job_name: anomaly-monitor # the rules and the dashboard look for this name
    scrape_interval: 15s # at most 1m
    honor_labels: true # an expected value keeps the job and instance of the series that it belongs to
    static_configs:
      - targets:
          - 127.0.0.1:10477

alerting:
  alertmanagers:
    - static_configs:
        - targets:
            - 127.0.0.1:9093
