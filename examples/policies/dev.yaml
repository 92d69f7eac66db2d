# Development namespaces may order what is free, and two small databases each.
apiVersion: policy.servicecatalog.k8s.io/v1alpha1
kind: CatalogPolicy
metadata:
  name: dev
spec:
  namespaceSelector:
    matchLabels: {tier: dev}
  allow:
    - {free: true}
    - {classes: [postgres], plans: [small]}
  quotas:
    - {classes: [postgres], max: 2}
  message: Ask the platform team for more.
