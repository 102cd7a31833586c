# On an NVIDIA GPU, with its container toolkit: docker compose -f configs/compose.yaml -f configs/compose.nvidia.yaml up
services:
  windlass:
    environment:
      WINDLASS_MODEL: ${WINDLASS_MODEL:-Qwen/Qwen2.5-VL-3B-Instruct}
      WINDLASS_DEVICE: gpu
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu, compute, utility]
