# Every setting is in docs/configuration.md. `anomaly-monitor check --config config.yaml` validates this file, and
# `anomaly-monitor init` prints one for this host's logs.

# /metrics, /healthz and the status page. To scrape from another host, use 0.0.0.0:10477.
listen: 127.0.0.1:10477

# What was learnt, and how far each file has been read. Without it, every start warms up anew.
state_dir: /var/lib/anomaly-monitor

streams:
  # Whatever is piped in. Under systemd, that is the socket unit's named pipe.
  default:
    input: ["-"]

  # web:
  #   input: [/var/log/nginx/access.log]
  #   history: [/var/log/nginx/access.log.*]  # fitted on at first start, so there is no warm-up
  #   ignore: ["GET /healthz"]

  # system:
  #   input: ["journal://"]

  # metrics:
  #   input: [http://localhost:9090]
