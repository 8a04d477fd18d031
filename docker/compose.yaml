# inferd on models/, with Prometheus and Grafana. All ports are open to this machine alone.
#     docker compose -f docker/compose.yaml up --build
name: inferd

services:
  inferd:
    image: inferd
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
    ports: ["127.0.0.1:8501:8501", "127.0.0.1:8500:8500"]
    volumes: ["../models:/models:ro"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../conf/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/inferd.json
    volumes:
      - ../conf/grafana/datasource.yml:/etc/grafana/provisioning/datasources/inferd.yml:ro
      - ../conf/grafana/provider.yml:/etc/grafana/provisioning/dashboards/inferd.yml:ro
      - ../conf/grafana/dashboard.json:/var/lib/grafana/dashboards/inferd.json:ro
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  prometheus:
