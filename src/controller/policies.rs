//! The cached CatalogPolicies, and the labels of the namespaces that they select.

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    admission::index::{Coverage, Index},
    api::{AnyKind, policy},
    k8s::{self, Client, Collection, Crds, Error, Event},
};

#[derive(Default)]
pub struct Policies {
    index: Mutex<Index>,
    /// Set by the first policy that protects. Until then namespaces are not watched.
    any_protects: CancellationToken,
}

impl Policies {
    pub fn index(&self) -> Index {
        self.index.lock().clone()
    }

    /// Whether it is known that there is no policy.
    pub fn are_absent(&self) -> bool {
        let index = self.index.lock();
        index.coverage(AnyKind::Policy) != Coverage::None && index.count(AnyKind::Policy) == 0
    }

    /// Keeps the cache current, for ever.
    pub async fn follow(&self, client: &Client) {
        let follow = async |kind| {
            let mut cache = KindCache { policies: self, client, kind };
            client.keep_current(&Collection::any(kind, ""), &mut cache).await
        };
        let namespaces = async {
            self.any_protects.cancelled().await;
            follow(AnyKind::Namespace).await
        };
        tokio::join!(follow(AnyKind::Policy), namespaces);
    }
}

struct KindCache<'c> {
    policies: &'c Policies,
    client: &'c Client,
    kind: AnyKind,
}

impl KindCache<'_> {
    fn change(&self, change: impl FnOnce(&mut Index)) {
        let mut index = self.policies.index.lock();
        change(&mut index);
        if self.kind == AnyKind::Policy && index.policies().any(|policy| policy.has_protect()) {
            self.policies.any_protects.cancel();
        }
    }

    fn trust(&self, mut records: Index) {
        records.set_coverage(self.kind, Coverage::Cached);
        self.change(|index| *index = index.with_kind_from(self.kind, &records));
    }
}

impl k8s::Cache for KindCache<'_> {
    async fn fill(&mut self) -> Result<String, Error> {
        let kind = self.kind;
        if kind == AnyKind::Policy {
            Crds::wait_for(self.client, policy::CRD_NAME, || self.trust(Index::default())).await?;
        }
        let mut records = Index::default();
        let all = Collection::any(kind, "").all();
        let version = self.client.list(all, |object| records.insert(kind, object)).await?;
        self.trust(records);
        Ok(version)
    }

    fn apply(&mut self, event: Event<'_>) {
        self.change(|index| match event {
            Event::Added(object) | Event::Modified(object) => index.insert(self.kind, object),
            Event::Deleted { namespace, name, .. } => index.remove(self.kind, namespace, name),
        });
    }

    fn note_failure(&mut self, _: &Error) {
        self.change(|index| index.set_coverage(self.kind, Coverage::None));
    }
}
