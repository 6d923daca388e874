global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Under Ray Serve, list only one proxy, because each scrape returns every replica's metrics.
  - job_name: speechgate
    static_configs:
      - targets: ["speechgate:8000"]
    # If the server requires a key and open_metrics is off, give an admin key:
    # authorization: {credentials_file: /run/secrets/speechgate-key}
