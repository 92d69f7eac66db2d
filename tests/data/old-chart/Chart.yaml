apiVersion: v1
name: catalog
version: 0.3.2
description: Stands in for the charts that ours replaces, with their names, selectors, arguments and RBAC
