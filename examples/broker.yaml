# A broker for the whole cluster. Whoever creates it must be allowed to get its Secret.
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ClusterServiceBroker
metadata:
  name: data-services
spec:
  url: https://broker.example.com
  relistDuration: 15m
  authInfo:
    basic:
      secretRef:
        namespace: default
        name: data-services-login
