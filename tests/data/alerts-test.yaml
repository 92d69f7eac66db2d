# For `promtool test rules`, beside the chart's rendered alerts. Each alert is quiet in the first hour,
# and fires by the end of the second.
rule_files: [alerts.yaml]
tests:
  - name: ServiceCatalogWebhookDown
    interval: 1m
    input_series:
      - series: service_catalog_ready{job="catalog-catalog-metrics", pod="a"}
        values: 1x60 0x60
      - series: service_catalog_ready{job="catalog-catalog-metrics", pod="b"}
        values: 0x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogWebhookDown"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogWebhookDown"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogLookupsFailing
    interval: 1m
    input_series:
      - series: service_catalog_lookups_total{job="catalog-catalog-metrics", lookup="access", outcome="failed"}
        values: 0x60 1+1x60
      - series: service_catalog_lookups_total{job="catalog-catalog-metrics", lookup="access", outcome="answered"}
        values: 0+9x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogLookupsFailing"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogLookupsFailing"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogCacheStale
    interval: 1m
    input_series:
      - series: service_catalog_cache_current{job="catalog-catalog-metrics", kind="ServicePlan"}
        values: 1x40 0x2 1x16 0x60
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogCacheStale"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogCacheStale"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogCertificateExpiring
    interval: 1m
    input_series:
      - series: service_catalog_certificate_expiry_timestamp_seconds{job="catalog-catalog-metrics", certificate="serving"}
        values: 25500x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogCertificateExpiring"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogCertificateExpiring"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogCertificateErrors
    interval: 1m
    input_series:
      - series: certwatcher_read_certificate_errors_total{job="catalog-catalog-metrics"}
        values: 0x40 1x20 1+1x60
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogCertificateErrors"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogCertificateErrors"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogWebhookSlow
    interval: 1m
    input_series:
      - series: controller_runtime_webhook_latency_seconds_bucket{job="catalog-catalog-metrics", le="1"}
        values: 0+10x60 600x60
      - series: controller_runtime_webhook_latency_seconds_bucket{job="catalog-catalog-metrics", le="5"}
        values: 0+10x120
      - series: controller_runtime_webhook_latency_seconds_bucket{job="catalog-catalog-metrics", le="+Inf"}
        values: 0+10x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogWebhookSlow"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogWebhookSlow"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogWebhookPanicked
    interval: 1m
    input_series:
      - series: controller_runtime_webhook_panics_total{job="catalog-catalog-metrics"}
        values: 0x90 1x30
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogWebhookPanicked"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogWebhookPanicked"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogNoLeader
    interval: 1m
    input_series:
      - series: service_catalog_controller_leader{job="catalog-catalog-controller-manager", pod="a"}
        values: 1x60
      - series: service_catalog_controller_leader{job="catalog-catalog-controller-manager", pod="b"}
        values: 0x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogNoLeader"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogNoLeader"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogHalted
    interval: 1m
    input_series:
      - series: service_catalog_controller_halted{job="catalog-catalog-controller-manager"}
        values: 0x45 1x75
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogHalted"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogHalted"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogOperationStuck
    interval: 1m
    input_series:
      - series: service_catalog_oldest_object_age_seconds{job="catalog-catalog-controller-manager", kind="ServiceInstance", state="InProgress"}
        values: 0+60x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogOperationStuck"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogOperationStuck"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogDeletionStuck
    interval: 1m
    input_series:
      - series: service_catalog_oldest_object_age_seconds{job="catalog-catalog-controller-manager", kind="ClusterServiceBroker", state="Deleting"}
        values: 0+60x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogDeletionStuck"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogDeletionStuck"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogObjectsNeedAttention
    interval: 1m
    input_series:
      - series: service_catalog_oldest_object_age_seconds{job="catalog-catalog-controller-manager", kind="ServiceBinding", state="Failed"}
        values: 0+60x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogObjectsNeedAttention"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogObjectsNeedAttention"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogRotationFailing
    interval: 1m
    input_series:
      - series: service_catalog_objects_of_concern{job="catalog-catalog-controller-manager", concern="RotationFailing"}
        values: 0x60 1x60
      - series: service_catalog_objects_of_concern{job="catalog-catalog-controller-manager", concern="ParametersChanged"}
        values: 1x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogRotationFailing"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogRotationFailing"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogCredentialsExpiring
    interval: 1m
    input_series:
      - series: service_catalog_objects_of_concern{job="catalog-catalog-controller-manager", concern="Expiring"}
        values: 0x60 1x60
      - series: service_catalog_objects_of_concern{job="catalog-catalog-controller-manager", concern="ParametersChanged"}
        values: 1x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogCredentialsExpiring"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogCredentialsExpiring"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogCredentialsExpired
    interval: 1m
    input_series:
      - series: service_catalog_objects_of_concern{job="catalog-catalog-controller-manager", concern="Expired"}
        values: 0x60 1x60
      - series: service_catalog_objects_of_concern{job="catalog-catalog-controller-manager", concern="ParametersChanged"}
        values: 1x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogCredentialsExpired"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogCredentialsExpired"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogBrokerNotReady
    interval: 1m
    input_series:
      - series: service_catalog_broker_ready{job="catalog-catalog-controller-manager", broker="b"}
        values: 1x55 0x65
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogBrokerNotReady"})
        eval_time: 56m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogBrokerNotReady"})
        eval_time: 57m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogBrokerErrors
    interval: 1m
    input_series:
      - series: servicecatalog_osb_request_count{job="catalog-catalog-controller-manager", broker="b", status="4xx"}
        values: 0+5x120
      - series: servicecatalog_osb_request_count{job="catalog-catalog-controller-manager", broker="b", status="client-error"}
        values: 0+1x60 70+10x60
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogBrokerErrors"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogBrokerErrors"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogBrokerSlow
    interval: 1m
    input_series:
      - series: service_catalog_broker_request_duration_seconds_bucket{job="catalog-catalog-controller-manager", broker="b", le="30"}
        values: 0+10x60 600x60
      - series: service_catalog_broker_request_duration_seconds_bucket{job="catalog-catalog-controller-manager", broker="b", le="60"}
        values: 0+10x120
      - series: service_catalog_broker_request_duration_seconds_bucket{job="catalog-catalog-controller-manager", broker="b", le="+Inf"}
        values: 0+10x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogBrokerSlow"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogBrokerSlow"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogQueueBacklog
    interval: 1m
    input_series:
      - series: service_catalog_controller_queue_depth{job="catalog-catalog-controller-manager"}
        values: 0x45 500x75
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogQueueBacklog"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogQueueBacklog"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
  - name: ServiceCatalogBackupOld
    interval: 1m
    input_series:
      - series: service_catalog_last_backup_timestamp_seconds{job="catalog-catalog-controller-manager"}
        values: -90000x120
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogBackupOld"})
        eval_time: 60m
      - expr: count(ALERTS{alertstate="firing", alertname="ServiceCatalogBackupOld"})
        eval_time: 120m
        exp_samples: [{labels: "{}", value: 1}]
