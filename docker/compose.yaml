# The server on a CPU, with Prometheus and Grafana:  docker compose -f docker/compose.yaml up --build
# For a GPU, add:                                    -f docker/compose.cuda.yaml
name: tercet

services:
  tercet:
    image: tercet:cpu
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        DEVICE: cpu
    environment:
      TERCET_MODELS: ${TERCET_MODELS:-}
      TERCET_API_KEY: ${TERCET_API_KEY:-}
      TERCET_LOG_FORMAT: json
      HF_TOKEN: ${HF_TOKEN:-}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - tercet:/data
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    stop_grace_period: 30s # the drain takes up to 25
    restart: unless-stopped

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    configs:
      - tercet_api_key
    restart: unless-stopped

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    environment:
      # Anyone on this host may look, and nobody may log in. The dashboard comes from its file.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tercet.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

configs:
  tercet_api_key: # /metrics needs the key too. A server without one ignores what is sent.
    content: ${TERCET_API_KEY:-none}

volumes:
  tercet:
  prometheus:
