use serde_json::json;
use service_catalog::{
    admission::routes::Phase,
    api::{FINALIZER, Scope},
};

use crate::world::{World, both};

const LOGIN: &str = "spec: {authInfo: {basic: {secretRef: {name: login, namespace: team}}}}";

#[test]
fn defaults_are_all_that_a_create_gains() {
    both(|w| {
        let broker = w
            .create(
                "broker",
                "metadata: {finalizers: [example.com/a]}, spec: {relistDuration: 15m}",
            )
            .admitted();
        assert_eq!(broker["metadata"]["finalizers"], json!(["example.com/a", FINALIZER]));
        assert_eq!(
            broker["spec"],
            json!({"url": "https://b.example", "relistDuration": "15m", "relistBehavior": "Duration"})
        );
    });
}

#[test]
fn rules_on_the_spec() {
    both(|mut w| {
        w.grants = vec!["*"];
        for (spec, denials) in [
            ("url: ''", "spec.url=Required"),
            ("caBundle: '', insecureSkipTLSVerify: true", ""),
            ("caBundle: Y2E=, insecureSkipTLSVerify: true", "spec.caBundle=Invalid"),
            ("relistBehavior: Hourly", "spec.relistBehavior=NotSupported"),
            ("relistRequests: -1", "spec.relistRequests=Invalid"),
            ("relistBehavior: Manual, relistDuration: 0s", "spec.relistDuration=Invalid"),
            ("relistDuration: -1h", "spec.relistDuration=Invalid"),
            ("authInfo: {}", "spec.authInfo=Required"),
            (
                "authInfo: {basic: {}, bearer: {}}",
                "spec.authInfo.basic.secretRef=Required spec.authInfo.bearer.secretRef=Required",
            ),
            (
                "authInfo: {bearer: {secretRef: {name: A_B, namespace: team}}}",
                "spec.authInfo.bearer.secretRef.name=Invalid",
            ),
            (
                "authInfo: {basic: {secretRef: {name: a}}}",
                w.scope.pick("spec.authInfo.basic.secretRef.namespace=Invalid", ""),
            ),
            (
                "catalogRestrictions: {serviceClass: ['name = a', '!spec.externalID'], \
                 servicePlan: [spec.free, spec.<class>.name=a]}",
                "",
            ),
            ("catalogRestrictions: {serviceClass: ['name in (a', 'b)']}", ""),
            (
                "catalogRestrictions: {serviceClass: ['name=a b']}",
                "spec.catalogRestrictions.serviceClass=Invalid",
            ),
            (
                "catalogRestrictions: {serviceClass: ['name=a,spec.free=true']}",
                "spec.catalogRestrictions.serviceClass=Invalid",
            ),
            (
                "catalogRestrictions: {servicePlan: [spec.<otherClass>.name=a]}",
                "spec.catalogRestrictions.servicePlan=Invalid",
            ),
            (
                "caBundle: '${CA}', relistDuration: 1d, authInfo: []",
                "spec.caBundle=TypeInvalid spec.relistDuration=TypeInvalid spec.authInfo=TypeInvalid",
            ),
        ] {
            w.create("broker", &format!("spec: {{{spec}}}")).expect(denials);
        }
    });
}

#[test]
fn rules_on_metadata() {
    both(|w| {
        for (metadata, denials) in [
            ("name: <x253>, generateName: a-", ""),
            ("name: null", "metadata.name=Required"),
            ("name: Big", "metadata.name=Invalid"),
            ("generateName: A-", "metadata.generateName=Invalid"),
            (
                "namespace: a.b",
                w.scope.pick("metadata.namespace=Forbidden", "metadata.namespace=Invalid"),
            ),
            ("namespace: null", w.scope.pick("", "metadata.namespace=Required")),
        ] {
            w.create("broker", &format!("metadata: {{{metadata}}}")).expect(denials);
        }
    });
}

#[test]
fn the_relist_counter_never_falls() {
    both(|w| {
        let old = w.stored("broker", "spec: {relistRequests: 3}");
        assert_eq!(w.patch(&old, "spec: {relistRequests: 2}").admitted(), old);
        w.patch(&old, "spec: {relistRequests: -1}").expect("spec.relistRequests=Invalid");
        assert_eq!(
            w.patch(&old, "spec: {relistRequests: 0, relistBehavior: null}").admitted(),
            old
        );
    });
}

#[test]
fn only_a_bare_replace_keeps_the_finalizer() {
    both(|w| {
        let old = w.stored("broker", "");
        assert_eq!(
            w.write(w.object("broker", ""), Some(&old)).admitted()["metadata"]["finalizers"],
            json!([FINALIZER])
        );
        let abandoned = w.patch(&old, "metadata: {finalizers: null}").admitted();
        assert_eq!(
            w.write(w.object("broker", ""), Some(&abandoned)).admitted()["metadata"]
                .get("finalizers"),
            None
        );
    });
}

#[test]
fn the_requester_must_be_able_to_read_both_secrets() {
    both(|mut w| {
        let spec = "spec: {authInfo: {basic: {secretRef: {name: login, namespace: team}}, \
            bearer: {secretRef: {name: token, namespace: far}}}}";
        w.grants = vec![
            "get secrets/ team/login",
            w.scope.pick("get secrets/ team/token", "get secrets/ far/token"),
        ];
        w.create("broker", spec).expect("spec.authInfo.bearer.secretRef=Forbidden");
        w.grants.push(w.scope.pick("get secrets/ far/token", "get secrets/ team/token"));
        w.create("broker", spec).expect("");
        w.api_server_down = true;
        w.create("broker", LOGIN).expect("spec.authInfo.basic.secretRef=InternalError");
    });
}

#[test]
fn any_change_but_a_relist_is_reviewed() {
    both(|w| {
        let old = w.with(&w.stored("broker", LOGIN), "spec: {relistDuration: 15m}");
        w.patch(
            &old,
            "spec: {relistRequests: 1, relistDuration: 15m0s, insecureSkipTLSVerify: false}",
        )
        .expect("");
        assert_eq!(*w.lookups.borrow(), []);
        w.patch(&old, "spec: {url: 'https://evil.example'}")
            .expect("spec.authInfo.basic.secretRef=Forbidden");
    });
}

#[test]
fn a_go_client_may_drop_the_ignored_namespace() {
    let w = World::new(Scope::Namespaced);
    w.patch(
        &w.stored("broker", LOGIN),
        "spec: {authInfo: {basic: {secretRef: {namespace: null}}}}",
    )
    .expect("");
}

#[test]
fn a_broken_stored_broker_can_be_deleted_and_mended() {
    both(|w| {
        for fault in
            ["url: null, relistBehavior: null", "relistDuration: soon", "relistBehavior: 5"]
        {
            let old = w.with(&w.stored("broker", LOGIN), &format!("spec: {{{fault}}}"));
            w.patch(&old, "metadata: {finalizers: null}").expect("");
            w.patch_status(&old, "reconciledGeneration: 1").expect("");
        }
        let old = w.stored("broker", "spec: {relistDuration: soon}");
        w.patch(&old, "spec: {url: 'https://c.example'}").expect("spec.relistDuration=TypeInvalid");
        w.patch(&old, "spec: {relistDuration: later}").expect("spec.relistDuration=TypeInvalid");
        w.patch(&old, "spec: {relistDuration: null}").expect("");
        w.review(Phase::Status, &w.with(&old, "status: {operationStartTime: now}"), Some(&old))
            .expect("status.operationStartTime=TypeInvalid");
    });
}
