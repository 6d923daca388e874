apiVersion: 1
providers:
  - name: speechgate
    type: file
    options:
      path: /etc/grafana/dashboards
