//! The CustomResourceDefinitions, from the Rust types.

use serde_json::{Value, json};
use service_catalog::api::{
    AnyKind, CLASS_ANNOTATION, Concept, GROUP, Kind, MAX_ITEMS_KEYWORD, SCOPES_AND_TIERS, Tier,
    VERSION, conversion, policy, schema,
    v2alpha1::{SCOPED, SCOPES},
};

use super::{Files, yaml};

pub fn files() -> anyhow::Result<Files> {
    let mut files = Files::new();
    let catalog = Kind::ALL.map(|kind| (kind.plural(), crd(kind)));
    for (plural, crd) in catalog.into_iter().chain([(AnyKind::Policy.plural(), policy_crd())]) {
        let content = yaml(&crd)?;
        files.extend(
            ["crds", "charts/catalog/files/crds"]
                .map(|folder| (format!("{folder}/{plural}.yaml"), content.clone())),
        );
    }
    files.push(("charts/catalog/files/v2alpha1.yaml".into(), yaml(&v2alpha1())?));
    Ok(files)
}

/// The opt-in version of ServiceInstance, which the chart adds to that CRD's list.
fn v2alpha1() -> Value {
    let mut root = structural(conversion::v2alpha1_schema(), description(Kind::INSTANCE));
    for field in SCOPED {
        // No webhook can judge this: without a scope the field has no form in v1beta1.
        let field = &mut root["properties"]["spec"]["properties"][field];
        field["required"] = json!(["scope"]);
        field["properties"]["scope"]["enum"] = json!(SCOPES);
        field["properties"]["scope"]["nullable"] = false.into();
    }
    let fields = ["externalID", "resolved.class", "resolved.plan"].map(String::from);
    version("v2alpha1", Kind::INSTANCE, root, &fields)
}

fn version(name: &str, kind: Kind, mut schema: Value, selectable: &[String]) -> Value {
    // Helm and Flux take an object with no status for ready. To the Go controller a 0 is no status.
    // A default on the field itself would also reach the statuses that are written without it.
    if kind.has_finalizer() {
        schema["properties"]["status"]["default"] = json!({"observedGeneration": 0});
    }
    let mut version = json!({
        "name": name,
        "served": true,
        "storage": name == VERSION,
        "subresources": {"status": {}},
        "additionalPrinterColumns": printer_columns(columns(kind)),
        "schema": {"openAPIV3Schema": schema},
    });
    if !selectable.is_empty() {
        version["selectableFields"] =
            selectable.iter().map(|field| json!({"jsonPath": format!(".spec.{field}")})).collect();
    }
    version
}

fn crd(kind: Kind) -> Value {
    let version = version(
        VERSION,
        kind,
        structural(schema::of_kind(kind), description(kind)),
        &selectable_fields(kind),
    );
    // The controller-manager finds its CRDs by this label.
    let mut labels = json!({"svcat": "true"});
    if kind == Kind::BINDING {
        labels["servicebinding.io/provisioned-service"] = "true".into();
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": kind.crd_name(),
            "labels": labels,
            // Kubernetes demands this key of any CRD in a k8s.io group.
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": GROUP,
            "scope": kind.scope.pick("Cluster", "Namespaced"),
            "names": {
                "kind": kind.name(),
                "listKind": format!("{kind}List"),
                "plural": kind.plural(),
                "singular": kind.name().to_lowercase(),
                // Not `all`: `kubectl delete all --all` must spare whatever holds data.
                "categories": ["svcat"],
            },
            "versions": [version],
        },
    })
}

/// It lacks the label and the category `svcat`: the Go controller waits for exactly eight of those.
fn policy_crd() -> Value {
    let mut spec = policy::spec_schema().clone();
    schema::visit(&mut spec, &mut |node| {
        node.as_object_mut().map(|node| node.remove(MAX_ITEMS_KEYWORD));
        // Pruning a misspelled field would widen a matcher. The webhook refuses it instead.
        if node.get("properties").is_some() {
            node["x-kubernetes-preserve-unknown-fields"] = true.into();
        }
    });
    // The API server would drop a null, and so widen the policy. The webhook refuses it instead.
    schema::visit(&mut spec, &mut |node| {
        if let Some(values) = node.get_mut("additionalProperties") {
            values["nullable"] = true.into();
        }
        let fields =
            node.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
        let fields = fields.filter(|(name, _)| !policy::MAY_BE_NULL.contains(&name.as_str()));
        fields.for_each(|(_, field)| field["nullable"] = true.into());
    });
    let name = AnyKind::Policy.name();
    let description = format!(
        "{name} limits what namespaces may order, and protects instances and bindings from deletion."
    );
    let columns = [
        ("Action", ".spec.action"),
        ("Namespace-Labels", ".spec.namespaceSelector.matchLabels"),
        ("Message", ".spec.message"),
    ];
    spec["properties"]["action"]["default"] = "Deny".into();
    let root = with_envelope(json!({"type": "object", "properties": {"spec": spec}}), description);
    let version = json!({
        "name": policy::VERSION,
        "served": true,
        "storage": true,
        "additionalPrinterColumns": printer_columns(columns.map(|(name, path)| column(name, path)).into()),
        "schema": {"openAPIV3Schema": root},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": policy::CRD_NAME, "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": policy::GROUP,
            "scope": "Cluster",
            "names": {
                "kind": name,
                "listKind": format!("{name}List"),
                "plural": AnyKind::Policy.plural(),
                "singular": name.to_lowercase(),
            },
            "versions": [version],
        },
    })
}

/// The schema describes and prunes; judging is left to the webhooks, which can exempt a stored
/// mistake. So nothing is required, and every field may be `null`, as Go clients and YAML's empty
/// values make it.
fn structural(mut root: Value, description: String) -> Value {
    for section in ["spec", "status"] {
        schema::visit(&mut root["properties"][section], &mut |node| {
            let fields =
                node.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
            fields.for_each(|(_, field)| field["nullable"] = true.into());
            node.as_object_mut().map(|node| node.remove(MAX_ITEMS_KEYWORD));
            // Kubernetes does not know the first format. Its check of the second refuses "" and
            // line breaks, which Go reads, and its refusal would quote the value.
            if let Some(node) = node.as_object_mut().filter(|node| {
                node.get("format").is_some_and(|f| f == "go-duration" || f == "byte")
            }) {
                node.remove("format");
            }
        });
    }
    with_envelope(root, description)
}

fn with_envelope(mut root: Value, description: String) -> Value {
    root["description"] = description.into();
    root["properties"]["apiVersion"] =
        json!({"type": "string", "description": "The group and version of this object."});
    root["properties"]["kind"] =
        json!({"type": "string", "description": "The kind of this object."});
    root["properties"]["metadata"] = json!({"type": "object"});
    root
}

fn description(kind: Kind) -> String {
    let users = kind.scope.pick("every namespace", "its own namespace");
    match kind.concept {
        Concept::Broker => format!(
            "{kind} registers an Open Service Broker, whose classes and plans are then offered to {users}."
        ),
        Concept::Class => {
            format!("{kind} is a service that a broker offers to {users}, such as a database.")
        }
        Concept::Plan => format!("{kind} is a size or tier of a {}.", Tier::Class.kind(kind.scope)),
        Concept::Instance => format!(
            "{kind} orders a service from a broker. Deleting it deletes the service and its data."
        ),
        Concept::Binding => format!(
            "{kind} orders credentials for a ServiceInstance, which the controller writes to a Secret."
        ),
    }
}

fn columns(kind: Kind) -> Vec<Value> {
    let spec = |name, field: &str| column(name, &format!(".spec.{field}"));
    let flag = |name, path| json!({"name": name, "type": "boolean", "jsonPath": path});
    let status = column("Status", ".status.lastConditionState");
    let name = spec("External-Name", "externalName");
    let broker = spec("Broker", kind.scope.broker_field());
    let withdrawn = flag("Withdrawn", ".status.removedFromBrokerCatalog");
    match kind.concept {
        Concept::Broker => vec![spec("URL", "url"), status],
        Concept::Class => vec![name, broker, withdrawn],
        Concept::Plan => {
            let class = first_of(
                "*",
                &[
                    &format!("annotations.{}", CLASS_ANNOTATION.replace('.', r"\.")),
                    &format!("{}.name", kind.scope.ref_field(Tier::Class)),
                ],
            );
            vec![name, broker, column("Class", &class), flag("Free", ".spec.free"), withdrawn]
        }
        Concept::Instance => {
            let plan_in_force = first_of(
                "status",
                &[
                    "externalProperties.servicePlanExternalName",
                    "externalProperties.clusterServicePlanExternalName",
                    "userSpecifiedPlanName",
                ],
            );
            vec![
                column("Class", ".status.userSpecifiedClassName"),
                column("Plan", &plan_in_force),
                column("Status", &first_of("status", &["updateFailure", "lastConditionState"])),
                wide(column("Selected-Plan", ".status.userSpecifiedPlanName")),
            ]
        }
        Concept::Binding => {
            vec![
                spec("Service-Instance", "instanceRef.name"),
                spec("Secret-Name", "secretName"),
                status,
                wide(column("Rotation", r#".status.conditions[?(@.type=="Rotated")].reason"#)),
                wide(column("Next-Rotation", ".status.credentials.rotatesAt")),
                wide(column("Expires", ".status.credentials.expiresAt")),
            ]
        }
    }
}

fn column(name: &str, path: &str) -> Value {
    json!({"name": name, "type": "string", "jsonPath": path})
}

/// A column that only `-o wide` shows.
fn wide(mut column: Value) -> Value {
    column["priority"] = 1.into();
    column
}

/// A union of paths below a top-level field, or below any for `*`. A column shows the first that is there.
fn first_of(parent: &str, paths: &[&str]) -> String {
    format!(".{parent}['{}']", paths.join("','"))
}

fn printer_columns(mut columns: Vec<Value>) -> Value {
    columns.push(json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}));
    columns.into()
}

fn selectable_fields(kind: Kind) -> Vec<String> {
    let named = |field: &str| format!("{field}.name");
    let mut fields = vec!["externalID".to_owned()];
    match kind.concept {
        Concept::Broker => fields.clear(),
        Concept::Class | Concept::Plan => {
            fields.extend(["externalName", kind.scope.broker_field()].map(String::from));
            fields.extend(
                (kind.concept == Concept::Plan).then(|| named(kind.scope.ref_field(Tier::Class))),
            );
        }
        Concept::Instance => {
            fields.extend(SCOPES_AND_TIERS.map(|(scope, tier)| named(scope.ref_field(tier))))
        }
        Concept::Binding => {}
    }
    fields
}
