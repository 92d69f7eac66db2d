apiVersion: v2
name: catalog
description: Kubernetes Service Catalog, with its CRDs, admission webhooks and controller-manager
type: application
# Above 0.5.3, the last version of the fork's chart, which this one upgrades.
version: 0.6.0
appVersion: "0.6.0"
kubeVersion: ">=1.21.0-0"
keywords: [service-catalog, open-service-broker, admission-webhook]
