# The classes and plans that the controller would copy from the broker.
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ClusterServiceClass
metadata:
  name: class-1
spec:
  clusterServiceBrokerName: data-services
  externalID: class-1
  externalName: redis
  description: A key-value store
  bindable: true
  bindingRetrievable: false
  planUpdatable: false
---
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ClusterServicePlan
metadata:
  name: plan-1
spec:
  clusterServiceBrokerName: data-services
  clusterServiceClassRef:
    name: class-1
  externalID: plan-1
  externalName: shared
  description: One database on a shared server
  free: true
---
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ClusterServiceClass
metadata:
  name: class-2
spec:
  clusterServiceBrokerName: data-services
  externalID: class-2
  externalName: postgres
  description: A relational database
  bindable: true
  bindingRetrievable: false
  planUpdatable: true
---
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ClusterServicePlan
metadata:
  name: plan-2
spec:
  clusterServiceBrokerName: data-services
  clusterServiceClassRef:
    name: class-2
  externalID: plan-2
  externalName: small
  description: One core
  free: false
  externalMetadata:
    costs: [{amount: {eur: 25}, unit: MONTHLY}]
  instanceCreateParameterSchema:
    $schema: http://json-schema.org/draft-04/schema#
    type: object
    additionalProperties: false
    properties:
      storageGiB: {type: integer, minimum: 10, maximum: 100}
      adminPassword: {type: string, minLength: 12}
---
apiVersion: servicecatalog.k8s.io/v1beta1
kind: ClusterServicePlan
metadata:
  name: plan-3
spec:
  clusterServiceBrokerName: data-services
  clusterServiceClassRef:
    name: class-2
  externalID: plan-3
  externalName: large
  description: Eight cores and a standby
  free: false
  externalMetadata:
    costs: [{amount: {eur: 240}, unit: MONTHLY}]
