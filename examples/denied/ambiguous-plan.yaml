# no plan is named, and the class has two
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceInstance
metadata:
  name: orders-db
spec:
  clusterServiceClassExternalName: postgres
