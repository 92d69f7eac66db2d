# Production namespaces get three large databases each, and no database is deleted by accident.
apiVersion: policy.servicecatalog.k8s.io/v1alpha1
kind: CatalogPolicy
metadata:
  name: production
spec:
  namespaceSelector:
    matchLabels: {tier: production}
  quotas:
    - {classes: [postgres], plans: [large], max: 3}
  protect:
    - {classes: [postgres]}
