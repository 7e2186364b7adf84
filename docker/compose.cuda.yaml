# Puts the server of compose.yaml on one NVIDIA GPU. The host needs the NVIDIA Container Toolkit.
services:
  tercet:
    image: tercet:cuda
    build:
      args:
        DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
