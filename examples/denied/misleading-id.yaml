# an ID that would reach another service at the broker
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceBinding
metadata:
  name: intruder
spec:
  instanceRef:
    name: orders-cache
  externalID: ../../their-database
