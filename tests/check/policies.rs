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
    let flags = format!("{RULES} examples/tenants/sandbox-namespace.yaml --namespace sandbox");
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
        ("  quotas: [{max: -1}]", "5:18 error spec.quotas[0].max"),
    ] {
        assert_eq!(diagnose("", [policy, spec].concat()), (1, vec![wanted.into()]));
    }
}
