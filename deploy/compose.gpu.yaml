# Runs the gateway on one NVIDIA GPU. The host needs the driver and the NVIDIA Container Toolkit.
# GRAFANA_PASSWORD=... docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up
services:
  speechgate:
    image: speechgate:cuda
    pull_policy: build
    build:
      target: cuda
      args:
        CUDA: ${CUDA_SET_UP:-13}  # 12 before driver 580 or Turing
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
