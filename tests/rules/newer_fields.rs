//! The fields of a spec that Go clients do not know.

use crate::world::both;

const UPDATING: &str = "currentOperation: Update, asyncOpInProgress: true";

#[test]
fn a_go_client_neither_undoes_a_wish_nor_is_denied_for_dropping_it() {
    both(|mut w| {
        let dropped = "spec: {maintenanceVersion: null}";
        let busy =
            w.resolved(&format!("spec: {{maintenanceVersion: 2.0.0}}, status: {{{UPDATING}}}"));
        assert_eq!(w.patch(&busy, dropped).admitted(), busy);
        let idle = w.resolved("spec: {maintenanceVersion: 2.0.0}");
        let touched =
            w.patch(&idle, "spec: {maintenanceVersion: null, updateRequests: 1}").admitted();
        assert_eq!(touched["spec"]["maintenanceVersion"], "2.0.0");
        let broker = w.stored("broker", "spec: {osbAPIVersion: '2.17'}");
        let synced = w.patch(&broker, "spec: {osbAPIVersion: null, relistRequests: 1}").admitted();
        assert_eq!(synced["spec"]["osbAPIVersion"], "2.17");

        let emptied = w.patch(&idle, "spec: {maintenanceVersion: ''}").admitted();
        assert_eq!(emptied["spec"]["maintenanceVersion"], "");
        w.field_manager = "helm";
        assert!(w.patch(&idle, dropped).admitted()["spec"]["maintenanceVersion"].is_null());
        assert!(
            w.patch(&broker, "spec: {osbAPIVersion: null}").admitted()["spec"]["osbAPIVersion"]
                .is_null()
        );
    });
}

#[test]
fn a_version_that_the_plan_does_not_have_gets_a_warning() {
    both(|mut w| {
        w.offer("", "spec: {maintenanceInfo: {version: 2.0.0}}");
        let old = w.resolved("status: {maintenanceVersion: 1.0.0}");
        let wish =
            |version: &str| w.patch(&old, &format!("spec: {{maintenanceVersion: {version}}}"));
        wish("2.0.0").warns(&[]);
        wish("1.0.0").warns(&[]);
        wish("3.0.0").warns(&[r#"spec.maintenanceVersion: "3.0.0" upgrades nothing, since the plan "small" is at "2.0.0""#]);
        wish("<x256>").expect("spec.maintenanceVersion=Invalid");
        wish("2").expect("spec.maintenanceVersion=TypeInvalid");
    });
}

#[test]
fn a_deleted_instance_takes_a_version_and_no_other_change() {
    both(|w| {
        let old = w.resolved(
            "metadata: {deletionTimestamp: '2024-03-01T10:00:00Z'}, status: {currentOperation: Deprovision}",
        );
        w.patch(&old, "spec: {maintenanceVersion: 2.0.0}").expect("");
        w.patch(&old, "spec: {maintenanceVersion: 2.0.0, parameters: {a: 1}}")
            .expect("spec=Forbidden");
    });
}

#[test]
fn a_brokers_own_version_and_query_are_checked() {
    both(|w| {
        for (version, denials) in
            [("'2.17'", ""), ("'3.0'", "Invalid"), ("'2.+1'", "Invalid"), ("2.17", "TypeInvalid")]
        {
            let denials = if denials.is_empty() {
                String::new()
            } else {
                format!("spec.osbAPIVersion={denials}")
            };
            w.create("broker", &format!("spec: {{osbAPIVersion: {version}}}")).expect(&denials);
        }
        w.create("broker", "spec: {url: 'https://b.example/?key=hush'}")
            .warns(&["spec.url: has a query"]);
    });
}
