# serve run deploy/ray.yaml
# Firewall Ray's own ports, which listen on every interface whatever `host` says.
# Two replicas to a GPU, from two to eight in all. docs/ray.md says how to choose these figures.
proxy_location: EveryNode
http_options:
  host: 127.0.0.1  # to listen beyond this machine, also set SPEECHGATE_API_KEY_FILE below
  port: 8000

applications:
  - name: speechgate
    route_prefix: /
    import_path: speechgate.app.ray:app
    runtime_env:
      env_vars:
        SPEECHGATE_DEVICE: cuda
        SPEECHGATE_STT: openai/whisper-small
        SPEECHGATE_MAX_REQUESTS: "64"
        SPEECHGATE_LOG_FORMAT: json
    deployments:
      - name: speechgate
        max_ongoing_requests: 192  # above max_requests plus the WebSockets, so Ray queues nothing
        graceful_shutdown_timeout_s: 60
        ray_actor_options:
          num_cpus: 2
          num_gpus: 0.5
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          target_ongoing_requests: 8
          upscale_delay_s: 30
          downscale_delay_s: 600
