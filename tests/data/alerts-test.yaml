# For `promtool test rules`, beside the chart's rendered alerts.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: service_catalog_ready{job="catalog-catalog-metrics", pod="a"}
        values: 1x10 0x20
      - series: service_catalog_ready{job="catalog-catalog-metrics", pod="b"}
        values: 0x30
      - series: service_catalog_certificate_expiry_timestamp_seconds{job="catalog-catalog-metrics", certificate="serving"}
        values: 22500x30
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="ServiceCatalogWebhookDown"}', value: 1}
          - {labels: '{alertname="ServiceCatalogCertificateExpiring"}', value: 1}
