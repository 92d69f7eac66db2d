apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceInstance
metadata:
  name: login
spec:
  clusterServiceClassExternalName: queue
  clusterServicePlanExternalName: basic
  parameters:
    redirects: [https://app.example.com/back?step=2]
