# An instance of a class that has several plans, and lets instances change between them.
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceInstance
metadata:
  name: orders-db
spec:
  clusterServiceClassExternalName: postgres
  clusterServicePlanExternalName: small
  parameters:
    storageGiB: 20
