# Credentials for the instance, in a Secret that has the binding's name.
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ServiceBinding
metadata:
  name: orders-cache
spec:
  instanceRef:
    name: orders-cache
  secretTransforms:
    - renameKey: {from: uri, to: REDIS_URL}
