# two faults, both named at once
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ClusterServiceBroker
metadata:
  name: faulty
spec:
  url: https://broker.example.com
  relistBehavior: Hourly
  catalogRestrictions:
    serviceClass: [colour=red]
