use xtask::harness::Scratch;

use crate::{INSTANCE, diagnose, run};

const RULES: &str = "--catalog examples/catalog.yaml examples/policies";

#[test]
fn policies_and_namespaces_among_the_inputs_apply() {
    let denied = run(&format!("check {RULES} examples/tenants"), "");
    assert_eq!(denied.code, 1);
    assert!(
        denied.out.contains(r#"can be ordered: "small". Ask the platform team"#),
        "{}",
        denied.out
    );

    let unknown = run(&format!("check {RULES} examples/tenants/large-database.yaml"), "");
    assert_eq!(unknown.code, 0);
    assert!(unknown.out.contains("the Namespace was not given"), "{}", unknown.out);
}

#[test]
fn the_instances_among_the_inputs_count_against_a_quota() {
    let three = ["a", "b", "c"].map(|name| INSTANCE.replace("name: db", &format!("name: {name}")));
    let flags =
        format!("{RULES}/dev.yaml examples/tenants/sandbox-namespace.yaml --namespace sandbox");
    assert_eq!(
        diagnose(&flags, three.join("---\n")),
        (1, vec!["23:35 error spec.clusterServicePlanExternalName".into()])
    );
}

#[test]
fn a_mistake_in_a_policy_is_placed() {
    let policy = "apiVersion: policy.servicecatalog.k8s.io/v1alpha1\nkind: CatalogPolicy\n\
        metadata: {name: a}\nspec:\n";
    for (spec, wanted) in [
        ("  deny: [{plan: [a]}]", "5:11 error spec.deny[0].plan"),
        ("  allow:\n  # - {free: true}", "5:3 error spec.allow"),
        ("  quotas: [{max: -1}]", "5:18 error spec.quotas[0].max"),
    ] {
        assert_eq!(diagnose("", [policy, spec].concat()), (1, vec![wanted.into()]));
    }
}

#[test]
fn a_name_that_the_server_would_warn_of_fails_a_strict_check() {
    let retiring = "examples/policies/retiring.yaml";
    for inputs in ["--catalog examples/catalog.yaml", "examples/catalog.yaml"] {
        let done = run(&format!("check --strict {retiring} {inputs}"), "");
        assert!(done.code == 1 && done.out.contains(r#"no class named "mysql""#), "{}", done.out);
    }
    assert_eq!(run(&format!("check --strict {retiring}"), "").code, 0);
}

#[test]
fn a_namespace_keeps_the_labels_that_kubectl_apply_leaves() {
    let namespace = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: sandbox\n";
    let last_applied = "  annotations: {kubectl.kubernetes.io/last-applied-configuration: \
        '{\"metadata\": {\"labels\": {\"tier\": \"dev\"}}}'}\n";
    let scratch = Scratch::new().unwrap();
    for (stored, applied, code) in
        [("", "", 1), (last_applied, "", 0), ("", "  labels: {tier: test}", 0)]
    {
        let stored = scratch
            .write("stored.yaml", [namespace, "  labels: {tier: dev}\n", stored].concat())
            .unwrap();
        let command = format!(
            "check {RULES} examples/tenants/large-database.yaml - --catalog {}",
            stored.display()
        );
        assert_eq!(run(&command, [namespace, applied].concat()).code, code, "{applied}");
    }
}
