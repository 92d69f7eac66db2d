apiVersion: v2
name: catalog
description: Kubernetes Service Catalog, with its CRDs, admission webhooks and controller-manager
type: application
# Above 0.3.2, the last version of the chart that this one upgrades.
version: 0.4.0
appVersion: "0.1.0"
kubeVersion: ">=1.21.0-0"
keywords: [service-catalog, open-service-broker, admission-webhook]
