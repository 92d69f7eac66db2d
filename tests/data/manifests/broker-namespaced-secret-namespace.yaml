# expect: accepted
# The CRD declares secretRef.namespace and the server ignores it.
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceBroker
metadata:
  name: namespaced-secret-namespace
spec:
  url: http://broker.example
  authInfo:
    basic:
      secretRef:
        name: broker-login
        namespace: default
