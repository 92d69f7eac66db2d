//! Tests through a real kube-apiserver and etcd, with the chart installed by a real Helm and the
//! server running under the chart's own ServiceAccount.

mod admission;
mod argo_cd;
mod audit;
mod certificates;
mod chart;
mod check;
mod controller;
mod crds;
mod deletions;
mod fixture;
mod guards;
mod large_objects;
mod migration;
mod proxy;
mod readiness;
mod service;
mod storage;
mod upgrade;
mod versions;
