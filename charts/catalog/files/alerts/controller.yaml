rules:
  - alert: ServiceCatalogNoLeader
    expr: absent(service_catalog_controller_leader{job="catalog-catalog-controller-manager"} == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No Service Catalog controller is at work.
      description: Nothing is provisioned, bound or deleted. Running services are not affected.
  - alert: ServiceCatalogHalted
    expr: max(service_catalog_controller_halted{job="catalog-catalog-controller-manager"}) == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: The Service Catalog controller is halted.
      description: A drill, a cut-over or an unfinished restore has marked the catalog, and no broker is called.
  - alert: ServiceCatalogOperationStuck
    expr: max by (kind) (service_catalog_oldest_object_age_seconds{job="catalog-catalog-controller-manager", kind=~"ServiceInstance|ServiceBinding", state="InProgress"}) > 3600
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A {{ $labels.kind }} has been in progress for over an hour.
      description: Run service-catalog status to see which, and why.
  - alert: ServiceCatalogDeletionStuck
    expr: max by (kind) (service_catalog_oldest_object_age_seconds{job="catalog-catalog-controller-manager", kind=~"ServiceInstance|ServiceBinding|.*Broker", state="Deleting"}) > 3600
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A {{ $labels.kind }} was deleted over an hour ago, and is still there.
      description: Run service-catalog status to see which, and why.
  - alert: ServiceCatalogObjectsNeedAttention
    expr: max by (kind, state) (service_catalog_oldest_object_age_seconds{job="catalog-catalog-controller-manager", kind=~"ServiceInstance|ServiceBinding", state=~"Waiting|Failed"}) > 3600
    for: 5m
    labels: {severity: info}
    annotations:
      summary: A {{ $labels.kind }} has been {{ $labels.state }} for over an hour.
      description: Its team probably has to correct it. Run service-catalog status to see which.
  - alert: ServiceCatalogRotationFailing
    expr: max(service_catalog_objects_of_concern{job="catalog-catalog-controller-manager", concern="RotationFailing"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The credentials of a binding cannot be rotated, or the old ones cannot be unbound.
      description: Those in its Secret still work. Run service-catalog status to see which, and why.
  - alert: ServiceCatalogCredentialsExpiring
    expr: max(service_catalog_objects_of_concern{job="catalog-catalog-controller-manager", concern="Expiring"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The credentials of a binding expire soon.
      description: Run service-catalog status to see which. Its team has to rotate them.
  - alert: ServiceCatalogCredentialsExpired
    expr: max(service_catalog_objects_of_concern{job="catalog-catalog-controller-manager", concern="Expired"}) > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: The credentials of a binding have expired.
      description: Its application cannot log in. Run service-catalog status to see which.
  - alert: ServiceCatalogBrokerNotReady
    expr: max by (broker, namespace, exported_namespace) (service_catalog_broker_ready{job="catalog-catalog-controller-manager"}) == 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: Broker {{ $labels.broker }} is down, refuses its login, or has a faulty catalog.
      description: Its conditions say why. What waits for it goes on once it answers again.
  - alert: ServiceCatalogBrokerErrors
    expr: >-
      sum by (broker) (rate(servicecatalog_osb_request_count{job="catalog-catalog-controller-manager", status=~"5xx|client-error"}[30m]))
      / sum by (broker) (rate(servicecatalog_osb_request_count{job="catalog-catalog-controller-manager"}[30m])) > 0.25
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Over a quarter of the calls to broker {{ $labels.broker }} fail.
      description: It answers with server errors, or not at all. The calls are retried.
  - alert: ServiceCatalogBrokerSlow
    expr: histogram_quantile(0.9, sum by (broker, le) (rate(service_catalog_broker_request_duration_seconds_bucket{job="catalog-catalog-controller-manager"}[30m]))) > 30
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: One in ten calls to broker {{ $labels.broker }} takes over 30 seconds.
      description: A provision that runs into the timeout is cleaned up and started again.
  - alert: ServiceCatalogQueueBacklog
    expr: max(service_catalog_controller_queue_depth{job="catalog-catalog-controller-manager"}) > 100 unless max(service_catalog_controller_halted{job="catalog-catalog-controller-manager"}) == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Over a hundred catalog objects have been waiting for the controller.
      description: A broker or the API server is slow.
