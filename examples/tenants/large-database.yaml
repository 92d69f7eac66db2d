# More than the policy dev allows.
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceInstance
metadata:
  name: experiment
  namespace: sandbox
spec:
  clusterServiceClassExternalName: postgres
  clusterServicePlanExternalName: large
