"""The real Prometheus and Alertmanager on loopback, with the shipped configuration and its clocks sped up."""

import json
import subprocess
import threading
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import yaml

from tests.harness import ROOT, free_port, program, until


def shipped(name):
    return yaml.safe_load((ROOT / "prometheus" / name).read_text())


class Server:
    def __init__(self, folder, name, config, *flags):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        self.log = folder / f"{name}.log"
        file = folder / f"{name}.yml"
        file.write_text(yaml.safe_dump(config))
        self.words = [program(name), f"--config.file={file}", f"--web.listen-address={address}", *flags]
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.wait()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.words, stdout=log, stderr=log)
        until(self._ready, what=self.words[0])

    def _ready(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return urllib.request.urlopen(f"{self.url}/-/ready", timeout=5).read()
        except OSError:
            return False

    def get(self, path, **query):
        with urllib.request.urlopen(f"{self.url}{path}?{urllib.parse.urlencode(query)}", timeout=20) as response:
            return json.load(response)


class Prometheus(Server):
    def __init__(self, folder, daemons, alertmanager):
        config = shipped("prometheus.yml")
        config["global"] = {"evaluation_interval": "500ms"}
        config["rule_files"] = [str(ROOT / "prometheus" / name) for name in config["rule_files"]]
        targets = [f"127.0.0.1:{daemon.port}" for daemon in daemons]
        config["scrape_configs"][0] |= {"scrape_interval": "1s", "static_configs": [{"targets": targets}]}
        config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager.url[7:]]}]
        flags = f"--storage.tsdb.path={folder / 'tsdb'}", "--rules.alert.resend-delay=1s"
        super().__init__(folder, "prometheus", config, *flags)

    def query(self, expression):
        return self.get("/api/v1/query", query=expression)["data"]["result"]


class Alertmanager(Server):
    """`messages` holds what it has sent to a webhook."""

    def __init__(self, folder):
        self.messages = messages = []

        class Webhook(BaseHTTPRequestHandler):
            def do_POST(self):
                messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(200)
                self.end_headers()

        self.webhook = HTTPServer(("127.0.0.1", 0), Webhook)
        config = shipped("alertmanager.yml")
        config["route"] |= {"group_wait": "200ms", "group_interval": "500ms"}
        for receiver in config["receivers"]:
            receiver["webhook_configs"] = [{"url": f"http://127.0.0.1:{self.webhook.server_port}/"}]
        flags = f"--storage.path={folder / 'alerts'}", "--cluster.listen-address="
        super().__init__(folder, "prometheus-alertmanager", config, *flags)
        threading.Thread(target=self.webhook.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        super().__exit__()
        self.webhook.shutdown()
        self.webhook.server_close()

    def told(self, name="AnomalyIncident", status="firing"):
        """Each alert as often as the webhook has heard of it."""
        alerts = [alert for message in self.messages for alert in message["alerts"]]
        return [alert for alert in alerts if (alert["labels"]["alertname"], alert["status"]) == (name, status)]

    def active(self):
        return self.get("/api/v2/alerts")
