# a class that is not in the catalog, or not yet
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceInstance
metadata:
  name: reports-db
spec:
  clusterServiceClassExternalName: postgers
  clusterServicePlanExternalName: small
