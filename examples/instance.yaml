# An instance of a class that has one plan, which it therefore gets.
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceInstance
metadata:
  name: orders-cache
spec:
  clusterServiceClassExternalName: redis
  parameters:
    eviction: allkeys-lru
