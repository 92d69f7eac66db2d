//! Finding the objects that a policy should have protected. The controller may be away or be the Go one, or
//! another admission rule may refuse its update.

use crate::{
    admission::index::Index,
    api::{AnyKind, Concept, Key, Kind, StoredObject},
    k8s::{Collection, Error, RetryingClient, optional},
    reconcile::{cache, protection},
};

/// `policies` is an index that has every policy. An empty namespace is every one.
pub async fn find(
    api: &RetryingClient,
    policies: &Index,
    namespace: &str,
) -> Result<Vec<Key>, Error> {
    if !policies.policies().any(|policy| policy.has_protect()) {
        return Ok(Vec::new());
    }
    let mut policies = policies.clone();
    let namespaces = Collection::any(AnyKind::Namespace, "").all().metadata_only();
    api.list(namespaces, |json| policies.insert(AnyKind::Namespace, json)).await?;
    let mut index = cache::Index::default();
    for kind in Kind::ALL.into_iter().filter(|kind| kind.concept != Concept::Broker) {
        let listed = api.list(Collection::catalog(kind, namespace).all(), |json| {
            let object = StoredObject::salvage(json).unwrap_or_default();
            let key = Key::of(kind, &object);
            index.update(&key, Some(cache::Record::of(&key, &object)));
        });
        optional(listed.await)?;
    }
    let lacks_label = |key: &Key| {
        index
            .get(key)
            .and_then(cache::Record::instance_or_binding)
            .is_some_and(|one| !one.is_protected)
    };
    Ok(protection::due(&index, &policies)
        .into_iter()
        .map(|(key, _)| key)
        .filter(lacks_label)
        .collect())
}
