use crate::{INSTANCE, run};

#[test]
fn instances_are_converted_and_the_rest_is_left_as_written() {
    let other = "---\n# a comment\nkind: ConfigMap\ndata: {a: 0755}\n";
    let modern = run("convert -", [INSTANCE, other].concat()).out;
    assert!(
        modern.contains("  class:\n    externalName: postgres\n    scope: Cluster\n")
            && modern.ends_with(other),
        "{modern}"
    );
    assert_eq!(run("convert --to v1beta1 -", &modern).out, ["---\n", INSTANCE, other].concat());
    assert_eq!(run("convert -", &modern).out, modern);

    let checked = run(
        "check --show-defaults --catalog examples/catalog.yaml -",
        modern.replace("small", "smal"),
    );
    assert!(
        checked.err.contains("warning: spec.plan.externalName: ")
            && checked.out.contains("v2alpha1"),
        "{}",
        checked.err
    );

    let broken = run("convert -", [INSTANCE, "---\na: [\n"].concat());
    assert!(
        broken.code == 1 && broken.out.is_empty() && broken.err.contains("<stdin>:"),
        "{}",
        broken.err
    );
}

#[test]
fn the_items_of_a_typed_list_are_converted() {
    let list = "{apiVersion: servicecatalog.k8s.io/v1beta1, kind: ServiceInstanceList, items: [
        {metadata: {name: db}, spec: {serviceClassName: c, servicePlanName: p}}]}";
    let converted = run("convert -", list).out;
    assert!(
        converted.contains("scope: Namespace") && !converted.contains("v1beta1"),
        "{converted}"
    );
    assert!(run("check -", converted).out.contains("1 object checked: 0 denied"));
}

#[test]
fn a_document_that_ends_with_dots_is_printed_once() {
    let other = "kind: ConfigMap\n...\n";
    assert_eq!(
        run("convert -", [other, "---\n", other].concat()).out.matches("ConfigMap").count(),
        2
    );
    assert!(run("convert -", other.repeat(2)).err.contains("begin each document with a line ---"));
}
