apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceInstance
metadata:
  name: jobs
spec:
  clusterServiceClassExternalName: queue
  clusterServicePlanExternalName: basic
  parameters:
    version: "14"# pinned
