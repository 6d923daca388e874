global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Under Ray Serve, list the proxy once: each scrape returns every replica.
  - job_name: speechgate
    static_configs:
      - targets: ["speechgate:8000"]
    # Without open_metrics, the scrape needs a key:
    # authorization: {credentials_file: /run/secrets/speechgate-key}
