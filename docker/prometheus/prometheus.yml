global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tercet
    authorization:
      credentials_file: /tercet_api_key
    static_configs:
      - targets: ["tercet:8000"]
