rules:
  - alert: ServiceCatalogBackupOld
    expr: time() - max(service_catalog_last_backup_timestamp_seconds{job="catalog-catalog-controller-manager"}) > 26 * 3600
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: The Service Catalog has no recent backup.
      description: The CronJob has not succeeded for too long, or never has.
