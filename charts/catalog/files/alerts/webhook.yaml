rules:
  - alert: ServiceCatalogWebhookDown
    expr: absent(service_catalog_ready{job="catalog-catalog-metrics"} == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No Service Catalog webhook pod is ready.
      description: Catalog objects cannot be created or changed. A pod's /healthz/ready names the cause.
  - alert: ServiceCatalogLookupsFailing
    expr: sum by (lookup) (rate(service_catalog_lookups_total{job="catalog-catalog-metrics", outcome="failed"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The Service Catalog webhook gets no answers from the API server.
      description: Lookups of {{ $labels.lookup }} fail, so writes that depend on them are denied.
  - alert: ServiceCatalogCacheStale
    expr: max_over_time(service_catalog_cache_current{job="catalog-catalog-metrics"}[5m]) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A Service Catalog webhook pod cannot watch {{ $labels.kind }}.
      description: Pod {{ $labels.pod }} reads from the API server instead, and denies creates that choose an external ID.
  - alert: ServiceCatalogCertificateExpiring
    expr: service_catalog_certificate_expiry_timestamp_seconds{job="catalog-catalog-metrics", certificate="serving"} - time() < 6 * 3600
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The Service Catalog webhook's certificate expires within six hours.
      description: Pod {{ $labels.pod }} has not renewed it. Every catalog write fails once it expires.
  - alert: ServiceCatalogCertificateErrors
    expr: rate(certwatcher_read_certificate_errors_total{job="catalog-catalog-metrics"}[5m]) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The Service Catalog webhook cannot keep its certificates in order.
      description: The log of pod {{ $labels.pod }} names the cause.
  - alert: ServiceCatalogWebhookSlow
    expr: histogram_quantile(0.99, sum by (le) (rate(controller_runtime_webhook_latency_seconds_bucket{job="catalog-catalog-metrics"}[5m]))) > 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: One in a hundred Service Catalog reviews takes over a second.
      description: Look at the lookups' duration and at CPU throttling.
  - alert: ServiceCatalogWebhookPanicked
    expr: increase(controller_runtime_webhook_panics_total{job="catalog-catalog-metrics"}[1h]) > 0
    labels: {severity: warning}
    annotations:
      summary: The Service Catalog webhook failed on a review and denied it.
      description: This is a bug. The log of pod {{ $labels.pod }} has its location.
