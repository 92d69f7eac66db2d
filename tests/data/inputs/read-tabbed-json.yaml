apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceInstance
metadata:
  name: jobs
spec:
  clusterServiceClassExternalName: queue
  clusterServicePlanExternalName: basic
  parameters: {
	"nodes": 3,
	"region": "north"
  }
