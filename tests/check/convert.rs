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
