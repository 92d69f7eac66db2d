# a parameter that the plan's schema refuses
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceInstance
metadata:
  name: reports-db
spec:
  clusterServiceClassExternalName: postgres
  clusterServicePlanExternalName: small
  parameters:
    storageGb: 20
